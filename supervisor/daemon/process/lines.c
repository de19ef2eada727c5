#include "daemon/process/lines.h"

#include "abi/clock.h"
#include "base/array.h"
#include "base/descriptors.h"
#include "base/text.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    BYTES_PER_TURN = 8192
};

static void deliver(struct lines *lines, const char *bytes, size_t len)
{
    lines->on_line(lines, bytes, len > 0 && bytes[len - 1] == '\r' ? len - 1 : len);
}

/* Returns how many bytes it used. The rest is the start of a line. */
static size_t split(struct lines *lines, const char *bytes, size_t len)
{
    for (size_t used = 0;;) {
        size_t left = len - used;
        const char *end =
            memchr(bytes + used, '\n', left <= LINES_LONGEST ? left : LINES_LONGEST + 1);

        if (!end && left <= LINES_LONGEST)
            return used;
        size_t n =
            end ? (size_t)(end - bytes) - used : text_whole_characters(bytes + used, LINES_LONGEST);
        deliver(lines, bytes + used, n);
        used += n + (end != NULL);
    }
}

static ssize_t read_some(struct lines *lines)
{
    char bytes[LINES_LONGEST + BYTES_PER_TURN];
    size_t held = lines->partial.len;

    lines->read_at = clock_now();
    ssize_t n = read(lines->fd, bytes + held, BYTES_PER_TURN);
    if (n <= 0)
        return n;
    if (held > 0)
        memcpy(bytes, lines->partial.data, held);
    buffer_consume(&lines->partial, held);

    size_t len = held + (size_t)n;
    size_t used = split(lines, bytes, len);
    if (!buffer_append(&lines->partial, bytes + used, len - used))
        deliver(lines, bytes + used, len - used);
    return n;
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct lines *lines = CONTAINER_OF(watcher, struct lines, watcher);
    ssize_t n = read_some(lines);

    (void)loop, (void)events;
    if (n > 0 || (n < 0 && (errno == EAGAIN || errno == EINTR)))
        return;
    lines_close(lines);
    if (lines->on_end)
        lines->on_end(lines);
}

void lines_open(struct lines *lines, struct ev_loop *loop, int fd,
                void (*on_line)(struct lines *, const char *, size_t))
{
    *lines = (struct lines){
        .loop = loop, .fd = fd, .partial = {.limit = LINES_LONGEST}, .on_line = on_line};
    ev_io_init(&lines->watcher, on_readable, fd, EV_READ);
    ev_io_start(loop, &lines->watcher);
}

bool lines_have_ended(const struct lines *lines)
{
    return lines->fd < 0 || poll(&(struct pollfd){.fd = lines->fd}, 1, 0) > 0;
}

void lines_drain(struct lines *lines)
{
    int waiting = 0;

    /* Only as much as is there now, or a writer could keep us here. */
    if (lines->fd < 0 || ioctl(lines->fd, FIONREAD, &waiting) < 0)
        return;
    for (ssize_t n; waiting > 0 && (n = read_some(lines)) > 0;)
        waiting -= (int)n;
}

void lines_close(struct lines *lines)
{
    if (lines->fd < 0)
        return;
    lines_drain(lines);
    if (lines->partial.len > 0)
        deliver(lines, lines->partial.data, lines->partial.len);
    buffer_free(&lines->partial);
    ev_io_stop(lines->loop, &lines->watcher);
    descriptors_close(&lines->fd);
}
