/*
 * One worker process: its three pipes, and its end. It knows nothing of what the lines mean.
 *
 * One that a template is to fork is *unborn* until we hear its pid. It may end so, never having
 * run.
 */
#ifndef PROCESS_PROCESS_H
#define PROCESS_PROCESS_H

#include "daemon/process/forking.h"
#include "daemon/process/lines.h"
#include "daemon/process/reaper.h"
#include "daemon/process/spawn.h"

enum {
    PROCESS_DESCRIPTORS = 3
};

struct process;

struct process_events {
    void (*on_status)(struct process *process, char *line);
    void (*on_output)(struct process *process, const char *bytes, size_t len);
    /* After its last line. It and its descendants are gone, and the struct may be freed. */
    void (*on_end)(struct process *process);
};

struct process {
    struct child child;
    struct reaper *reaper;
    ev_timer never_reaped; /* reports such an end, from the loop */
    const struct process_events *events;
    int commands;
    struct lines status, output;
    const struct limits *limits;
    char cgroup[CGROUP_PATH_BYTES];
    struct confinement *confinement; /* or NULL */
    uint64_t home;
    struct home_removal *removal; /* with a confinement */
    enum shortage shortage;       /* once it has ended */
};

/* Fills in the plan's descriptors 0 to 3, and its cgroup. Its limits and confinement must outlast
 * it. */
bool process_start(struct process *process, struct spawn_plan *plan, struct reaper *reaper,
                   const struct process_events *events, struct error *error);

/* The same from a template, whose limits, confinement and reaper it gets. This fills in the
 * request's pipes. */
bool process_fork(struct process *process, const struct process *template,
                  struct fork_request *request, const struct process_events *events,
                  struct error *error);

static inline bool process_is_born(const struct process *process)
{
    return process->child.pid > 0;
}

/* Fails, with errno, only by our fault. A worker that reads no commands misses a deadline. */
bool process_tell(const struct process *process, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void process_close_commands(struct process *process);

/* To its whole process group. One that is not yet our child just ends. */
void process_signal(struct process *process, int number);

#endif
