/* The set of loaded programs, and the clockwork that steps them. There is one. */
#ifndef PROGRAM_SUPERVISOR_H
#define PROGRAM_SUPERVISOR_H

#include "daemon/program/program.h"

struct supervisor_places {
    const char *const *catalogs;
    size_t catalog_count;
    const char *images, *logs; /* logs may be NULL, for standard error */
    enum segment_kind shm;
    const char *crashes;
    uint64_t crash_budget;
    const char *replay; /* another supervisor's crashes, or NULL */
};

struct supervisor {
    struct host host;
    struct supervisor_places places;
    struct program *programs[MESH_PROG_SLOTS]; /* by slot */
    bool stopping;

    ev_prepare before_sleep;
    ev_timer tick;
    ev_io alarm; /* a timerfd, since libev's timers take a millisecond at least */
    uint64_t alarm_at;
};

/* It keeps the strings. */
bool supervisor_start(struct supervisor *supervisor, struct ev_loop *loop,
                      const struct supervisor_places *places, struct error *error);

struct program *supervisor_find(const struct supervisor *supervisor, const char *name);

/* Stops a program, and unloads it once it has stopped. */
void supervisor_unload(struct program *program);

/* Does that to every program, and refuses new ones. */
void supervisor_stop(struct supervisor *supervisor);

bool supervisor_is_empty(const struct supervisor *supervisor);

#endif
