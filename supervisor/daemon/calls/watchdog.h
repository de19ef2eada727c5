/*
 * task_ms. A task is overdue once we have seen it running for that long, by our own clock.
 *
 * We look in rounds, and only while the program is busy. A round counts for no more than twice its
 * usual length, so that time for which the whole machine was paused is held against nobody.
 */
#ifndef CALLS_WATCHDOG_H
#define CALLS_WATCHDOG_H

#include <stdbool.h>
#include <stdint.h>

/* One for each running task. Start from zero. */
struct task_timer {
    bool seen, overdue;
    uint64_t running_ns;
};

struct watchdog_round {
    uint64_t elapsed_ns, limit_ns;
    void (*on_overdue)(void *context, int node);
    void *context;
};

/* Counts a round against a task that is running now. */
void watchdog_time(const struct watchdog_round *round, struct task_timer *timer, int node);

struct dispatch;
struct direct;

struct watchdog {
    bool watching;
    uint64_t last_round, last_done;
};

/*
 * Runs a round if one is due, given the limit and the callback in `round`. Returns the next's time.
 */
uint64_t watchdog_step(struct watchdog *watchdog, struct dispatch *dispatch, struct direct *direct,
                       struct watchdog_round round, uint64_t now);

#endif
