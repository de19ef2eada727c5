/*
 * Times running tasks against task_ms, cancel_ms and their calls' own limits, by our own clock.
 *
 * We look at every step. While the program is busy we ask for ten steps in its shortest limit, and
 * otherwise leave it to the tick, or to a node that starts a task whose limit is too short for
 * that. The time between two looks counts for no more than twice what we had planned, so that a
 * pause of the whole machine is held against nobody.
 */
#ifndef CALLS_WATCHDOG_H
#define CALLS_WATCHDOG_H

#include "daemon/calls/running.h"

/* Start from zero. */
struct watchdog {
    uint64_t looked, gap;   /* the last look, and how soon the next was to follow */
    uint64_t busy_at, done; /* when there was last a sign of work */
    uint32_t watched_ms;    /* as we last saw the task file's */
    bool may_relax;

    uint64_t longest_ms; /* how long the oldest task had run at the last look, or 0 */
    char longest[64];    /* which that was */
};

/* Call it about once a second, so that no call's limit sets the pace for ever. */
static inline void watchdog_tick(struct watchdog *watchdog)
{
    watchdog->may_relax = true;
}

/* Lists the running calls and brings their timers up to date. Returns when to look again. */
uint64_t watchdog_look(struct watchdog *watchdog, struct running_calls *running, struct paths paths,
                       const struct manifest *manifest);

#endif
