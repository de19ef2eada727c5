/*
 * Bounds what one program's output can cost the supervisor, by leaving its pipes unread for a
 * while: a worker that prints too fast waits in write(), as it would for a slow terminal. Dropping
 * lines would not help, since reading them is what keeps the supervisor busy.
 */
#ifndef LOGS_PACE_H
#define LOGS_PACE_H

#include <ev.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PACE_LINE_BYTES = 256, /* what a line costs, beyond its text */
    PACE_BURST_MS = 50,    /* how far ahead of its rate a program may get */
    PACE_SHORTEST_PAUSE_MS = 10,
    PACE_LONGEST_PAUSE_MS = 1000,
};

/* One for each program. Start from `{.rate = n}`. */
struct pace {
    uint64_t rate;    /* bytes a second, or 0 for no limit */
    uint64_t paid_at; /* when the rate will have covered all lines so far */
};

/* One for each pipe. Start from zero. */
struct pace_pause {
    ev_timer timer;
    ev_io *reader;
    const int *fd;
};

void pace_count_line(struct pace *pace, size_t len, uint64_t now);

/* How long to read nothing, in nanoseconds. */
uint64_t pace_wait(const struct pace *pace, uint64_t now);

/* Call it after each line. It stops `reader` if need be, and restarts it unless *fd is then -1. */
void pace_hold_back(const struct pace *pace, struct pace_pause *pause, struct ev_loop *loop,
                    ev_io *reader, const int *fd);

/* Before the pause or its reader is freed. */
void pace_forget(struct pace_pause *pause, struct ev_loop *loop);

#endif
