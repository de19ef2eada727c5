#include "base/buffer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SMALLEST = 256,
    KEPT_WHEN_EMPTY = 16 * 1024
};

bool buffer_reserve(struct buffer *buffer, size_t n)
{
    if (n > buffer->limit - buffer->len) {
        errno = EFBIG;
        return false;
    }
    if (buffer->data && n <= buffer->capacity - buffer->len)
        return true;

    size_t capacity = buffer->capacity > 0 ? buffer->capacity : SMALLEST;
    while (capacity < buffer->len + n)
        capacity *= 2;
    char *data = realloc(buffer->data, capacity);
    if (!data)
        return false;
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

bool buffer_append(struct buffer *buffer, const void *bytes, size_t n)
{
    if (n == 0)
        return true;
    if (!buffer_reserve(buffer, n))
        return false;
    memcpy(buffer->data + buffer->len, bytes, n);
    buffer->len += n;
    return true;
}

void buffer_consume(struct buffer *buffer, size_t n)
{
    buffer->len -= n;
    if (buffer->len > 0 && n > 0)
        memmove(buffer->data, buffer->data + n, buffer->len);
    else if (buffer->len == 0 && buffer->capacity > KEPT_WHEN_EMPTY)
        buffer_free(buffer);
}

bool buffer_read_all(struct buffer *buffer, int fd)
{
    for (;;) {
        char chunk[16 * 1024];
        ssize_t n = read(fd, chunk, sizeof chunk);

        if (n == 0)
            return true;
        if (n < 0 ? errno != EINTR : !buffer_append(buffer, chunk, (size_t)n))
            return false;
    }
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){.limit = buffer->limit};
}
