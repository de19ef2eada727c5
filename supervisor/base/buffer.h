/* Bytes that grow on demand, up to a limit that the owner states. */
#ifndef BASE_BUFFER_H
#define BASE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

/* Start from `{.limit = n}`. */
struct buffer {
    char *data;
    size_t len, capacity, limit;
};

/* Makes room for n more bytes. False, with errno EFBIG or ENOMEM, leaves the buffer as it was. */
bool buffer_reserve(struct buffer *buffer, size_t n);

bool buffer_append(struct buffer *buffer, const void *bytes, size_t n);

/* Drops the first n bytes. A large buffer that becomes empty gives its memory back. */
void buffer_consume(struct buffer *buffer, size_t n);

/* Appends all that is left in a descriptor. Fails with EFBIG as soon as that passes the limit. */
bool buffer_read_all(struct buffer *buffer, int fd);

/* Leaves it empty, and usable. */
void buffer_free(struct buffer *buffer);

#endif
