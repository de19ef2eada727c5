#include "daemon/logs/log_plain.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum {
    WINDOW_BYTES = 2 * LOG_RECORD_BYTES, /* holds a whole record, wherever it starts */
    SEARCHED_TAIL_BYTES = 1024 * 1024
};

/* A part of a file, less the line that its start may have cut. */
struct window {
    char bytes[WINDOW_BYTES];
    const char *start, *end;
};

static bool read_window(struct window *window, int fd, off_t offset)
{
    ssize_t n = pread(fd, window->bytes, sizeof window->bytes, offset);

    window->start = window->bytes;
    window->end = window->bytes + (n > 0 ? n : 0);
    while (offset > 0 && window->start < window->end && *window->start++ != '\n')
        continue;
    return n >= 0;
}

static off_t window_before(off_t end)
{
    return end > WINDOW_BYTES ? end - WINDOW_BYTES : 0;
}

ssize_t log_plain_read(int fd, off_t offset, char chunk[LOG_CHUNK_BYTES])
{
    ssize_t n = pread(fd, chunk, LOG_CHUNK_BYTES, offset);
    size_t whole = n > 0 ? log_record_whole_lines(chunk, (size_t)n) : 0;

    return whole > 0 ? (ssize_t)whole : n;
}

off_t log_plain_seek(int fd, uint64_t cursor)
{
    off_t low = 0, high = lseek(fd, 0, SEEK_END);

    while (high - low > WINDOW_BYTES) {
        off_t middle = low + (high - low) / 2;
        struct window window;
        struct log_record record;

        read_window(&window, fd, middle);
        /* On damage it searches the earlier half, which costs time but skips nothing. */
        if (log_record_parse(&(const char *){window.start}, window.end, &record) &&
            record.number <= cursor)
            low = middle + (window.start - window.bytes);
        else
            high = middle;
    }
    return low;
}

bool log_plain_last_number(int fd, uint64_t *number)
{
    off_t size = lseek(fd, 0, SEEK_END);

    *number = 0;
    for (off_t end = size; *number == 0 && end > 0 && size - end < SEARCHED_TAIL_BYTES;
         end -= LOG_RECORD_BYTES) {
        struct window window;

        if (!read_window(&window, fd, window_before(end)))
            return false;
        *number = log_record_last_number(window.start, (size_t)(window.end - window.start));
    }
    return size >= 0;
}

static bool cut_half_line(int fd)
{
    off_t size = lseek(fd, 0, SEEK_END), offset = window_before(size);
    char bytes[WINDOW_BYTES];
    ssize_t n = size > 0 ? pread(fd, bytes, sizeof bytes, offset) : 0;

    if (n <= 0)
        return n == 0;
    size_t whole = log_record_whole_lines(bytes, (size_t)n);
    if (whole == 0 && offset > 0) /* too long to be ours, so it stays */
        return pwrite(fd, "\n", 1, size) == 1;
    return whole == (size_t)n || ftruncate(fd, offset + (off_t)whole) == 0;
}

bool log_plain_mend(const char *path)
{
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);

    if (fd < 0)
        return errno == ENOENT;
    bool ok = cut_half_line(fd);
    close(fd);
    return ok;
}
