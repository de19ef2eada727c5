/* The soak's 32 programs, and their callers. */
#include "base/array.h"
#include "tests/soak/soak.h"

#define THREADS  .threaded = true, .takes_poison = true
#define WINDOW   .has_window = true, .takes_poison = true
#define PLAIN    .is_plain = true, WINDOW
#define POISONED .takes_poison = true

/* Threads that retry take no poison, so that their runs have a bound. Producers never retry. */
static const struct program programs[MESH_PROG_SLOTS] = {
    {"threads", "", 4, THREADS},
    {"threads-one", "", 1, THREADS},
    {"threads-spare", STANDBY, 2, THREADS},
    {"threads-again", "", 2, .retries = 1, .threaded = true},
    {"threads-brief", "max_tasks = 500\n", 2, THREADS},
    {"threads-timed", "task_ms = 600000\n", 2, THREADS},
    {"threads-reset", "on_crash = \"reset\"\n", 2, THREADS},
    {"threads-scratch", "scratch_bytes = 0x10000\nshared_bytes = 0x1000\n", 2, THREADS},
    {"pool", POOL, 3, POISONED},
    {"pool-one", POOL, 1, POISONED},
    {"pool-spare", POOL STANDBY, 2, POISONED},
    {"pool-again", POOL STANDBY, 2, .retries = 2, POISONED},
    {"pool-brief", POOL STANDBY "max_tasks = 500\n", 2, POISONED},
    {"pool-timed", POOL "task_ms = 600000\n", 2, POISONED},
    {"pool-reset", POOL "on_crash = \"reset\"\n", 2, THREADS},
    {"pool-limited", POOL "nice = 1\n", 2, POISONED},
    {"window", "", 1, WINDOW},
    {"window-pool", POOL, 2, WINDOW},
    {"window-again", STANDBY, 2, .retries = 1, WINDOW},
    {"window-kept", "persist = true\n", 1, WINDOW},
    {"plain", "", 1, PLAIN},
    {"plain-again", "", 2, .retries = 1, PLAIN},
    {"plain-source", "", 1, .feeds = "sink", PLAIN},
    {"plain-sink", "", 1, .has_inbox = true, PLAIN},
    {"source", "", 2, .feeds = "sink", THREADS},
    {"source-spare", STANDBY, 1, .feeds = "sink-spare", THREADS},
    {"source-brief", "max_tasks = 500\n", 2, .feeds = "sink-spare", THREADS},
    {"source-first", "", 1, .feeds = "stage", THREADS},
    {"stage", "", 2, .feeds = "plain-sink", .has_inbox = true, THREADS},
    {"stage-self", "", 2, .feeds = "stage-self", .has_inbox = true, THREADS},
    {"sink", "", 2, .has_inbox = true, THREADS},
    {"sink-spare", STANDBY, 1, .has_inbox = true, THREADS},
};

bool cast_is_upgraded(uint32_t program)
{
    return program % 5 != 0;
}

/* Each program has a caller, and some have two. */
const struct cast *cast_of_soak(void)
{
    static const uint32_t depths[] = {1, 4, LEDGER_DEPTH};
    static struct habit habits[LEDGER_CALLERS];
    static const struct cast cast = {.programs = programs,
                                     .count = ARRAY_LEN(programs),
                                     .habits = habits,
                                     .callers = ARRAY_LEN(habits),
                                     .workers = 56,
                                     .longest_gap_us = 20000,
                                     .longest_rest_us = 300000};

    for (uint32_t seat = 0; seat < cast.callers; seat++)
        habits[seat] = (struct habit){.program = seat < cast.count ? seat : 4 * (seat - cast.count),
                                      .depth = depths[seat % ARRAY_LEN(depths)],
                                      .polls = seat % 7 == 0};
    return &cast;
}
