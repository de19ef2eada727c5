/* The set of loaded programs, and the timers and watchers that step them. There is one. */
#ifndef PROGRAM_SUPERVISOR_H
#define PROGRAM_SUPERVISOR_H

#include "daemon/program/probe.h"
#include "manifest/catalog.h"

/* In a private supervisor, any of the folders may be NULL. */
struct supervisor_places {
    bool is_private;
    const char *const *catalogs;
    size_t catalog_count;
    bool watched;
    uint32_t rank, machines;
    const char *state, *images, *views, *homes;
    const char *logs; /* NULL for standard error */
    struct log_limits log_limits;
    enum segment_kind shm;
    const char *crashes;
    uint64_t crash_budget;
    const char *const *hidden; /* from sandboxes: the catalogs, the state and the logs */
    size_t hidden_count;
    const char *replay; /* another supervisor's crashes, or NULL */
};

struct supervisor {
    struct host host;
    struct supervisor_places places;
    struct program *programs[MESH_PROG_SLOTS]; /* by slot */
    struct probe *probes[MESH_PROG_SLOTS];     /* likewise */
    struct membership group;
    bool stopping;
    void (*save_wanted)(struct supervisor *supervisor); /* after steps, and before a stop */

    /* Of autostart programs that an administrator unloaded. They stay out until they change. */
    struct image *dismissed[CATALOG_MAX_FOLDERS];
    size_t dismissed_count;

    ev_prepare before_sleep;
    ev_timer tick;
    uint32_t ticks_since_round; /* in which no program rests */
    ev_io alarm;                /* a timerfd, since libev's timers take a millisecond at least */
    uint64_t alarm_at;
};

/* It keeps the strings. */
bool supervisor_start(struct supervisor *supervisor, struct ev_loop *loop,
                      const struct supervisor_places *places,
                      void (*save_wanted)(struct supervisor *), struct error *error);

/* The mailbox must have room. It holds the image, and does not start the program. */
struct program *supervisor_load(struct supervisor *supervisor, struct image *image,
                                struct error *error);

struct program *supervisor_find(const struct supervisor *supervisor, const char *name);

/* Stops a program, and unloads it once it has stopped. */
void supervisor_unload(struct program *program);

/* Does that to every program, and refuses new ones. */
void supervisor_stop(struct supervisor *supervisor);

/* The first holds the image, if that is an autostart one. It allows NULL. */
void supervisor_dismiss(struct supervisor *supervisor, struct image *image);
struct image *supervisor_find_dismissed(const struct supervisor *supervisor, const char *name);
void supervisor_forget_dismissal(struct supervisor *supervisor, const char *name);

bool supervisor_is_empty(const struct supervisor *supervisor);

#endif
