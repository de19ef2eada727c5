/*
 * A real supervisor in the fuzzer's own process, among mock workers and real clients. Each input
 * gets a new one.
 *
 * Whatever a script does, the supervisor must come to rest after each step. Afterwards each loaded
 * program must answer again, the mailbox must be whole, and a stop must leave nothing behind.
 */
#ifndef FUZZ_RIG_H
#define FUZZ_RIG_H

#include "daemon/control/server.h"
#include "tests/fuzz/fuzz.h"

#define RIG_STATE     "state"
#define RIG_SANDBOXED "boxed" /* one of the programs */

enum {
    RIG_PROGRAMS = 5
};

extern struct rig {
    struct supervisor supervisor;
    struct server server;
    struct input script;
    bool is_running;
    bool is_damaged;        /* so an answer or a log line may be wrong */
    bool is_forged;         /* a client was sent what the supervisor never said */
    bool is_mending;        /* the script is over, and tasks behave */
    bool disk_is_stuck;     /* no job of any background thread runs */
    bool has_untimed_calls; /* so a client may wait without end for what the supervisor owes it */
} rig;

/* Runs a script with a target's own steps and the rig's, and then checks the supervisor. */
void rig_run(struct input script, const struct step *steps);

/* Starts the supervisor on what the state folder holds, unless it is running. */
void rig_start(void);

/* Stops it, and keeps the state folder. */
void rig_stop(void);

/* Runs until nobody has anything to do. The second lets time pass first. */
void rig_settle(void);
void rig_wait(uint64_t ns);

const char *rig_name(size_t index);

/* Takes a byte that chooses a program. NULL unless that is loaded. */
struct program *rig_choose(struct input *input);

/* ASan cannot see where a view ends, so the rest of its page is poisoned. */
void rig_fence_views(bool fenced);

/* Takes a way (add to a word, or write bytes), two bytes of offset, and what to add or write. */
void rig_damage(uint8_t *base, size_t size, struct input *input);

static inline struct task_files *rig_files(const struct pool *pool)
{
    return channel_paths(pool->channel, NULL).direct->files;
}

#endif
