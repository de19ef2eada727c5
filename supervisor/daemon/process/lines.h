/* Splits a worker's output into lines, in bounded memory and bounded time. It owns the pipe. */
#ifndef PROCESS_LINES_H
#define PROCESS_LINES_H

#include "base/buffer.h"

#include <ev.h>
#include <stdint.h>

/* A longer line arrives in pieces of about this size. */
enum {
    LINES_LONGEST = 4096
};

struct lines {
    struct ev_loop *loop;
    ev_io watcher;
    int fd; /* -1 once it is closed */
    struct buffer partial;
    uint64_t read_at; /* when the latest read began */
    void (*on_line)(struct lines *lines, const char *bytes, size_t len); /* without its end */
    void (*on_end)(struct lines *lines); /* if the owner sets it: the writers have all gone */
};

/* Takes over `fd`, which must be non-blocking. */
void lines_open(struct lines *lines, struct ev_loop *loop, int fd,
                void (*on_line)(struct lines *, const char *, size_t));

/* Whether nobody has the other end open any more. */
bool lines_have_ended(const struct lines *lines);

/* Delivers what the pipe holds now. */
void lines_drain(struct lines *lines);

/* Delivers what the pipe holds, and a last line that has no end. */
void lines_close(struct lines *lines);

#endif
