/*
 * The one place that waits for children, and that ends what dead workers leave behind.
 *
 * The supervisor is a subreaper, and so is each worker. A child that we did not start is therefore
 * an orphan of a dead worker, and is killed. A worker's end is reported once its orphans are gone
 * too, since they might still write to the mailbox; but we wait only about a second for them.
 *
 * Finding orphans means listing every process, which takes longer than the rest of a restart. So if
 * orphans_can_wait says that none runs nodes, the end is reported first, and the search follows.
 *
 * A template's fork reaches us as an orphan too, but its pid has been sent to us by then. So before
 * we take a child for a stranger, those that have no pid yet get to look for theirs.
 */
#ifndef PROCESS_REAPER_H
#define PROCESS_REAPER_H

#include "base/error.h"

#include <ev.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/types.h>

struct child {
    pid_t pid;       /* 0 until a fork's is known */
    bool dead;       /* reaped: the pid may be someone else's now */
    int wait_status; /* once it is dead */
    void (*look_for_pid)(struct child *child);
    bool (*orphans_can_wait)(struct child *child);
    void (*on_gone)(struct child *child);
    LIST_ENTRY(child) link;
};

enum {
    REAPER_MAX_SPARED = 256
};

struct reaper {
    struct ev_loop *loop;
    ev_signal sigchld;
    ev_timer late_sweep;
    LIST_HEAD(, child) children;
    pid_t newest;
    uint64_t wait_ends; /* for orphans that do not die; 0 while nobody waits for them */

    /* Children that we inherited through exec, and orphans that did not die in time. */
    pid_t spared[REAPER_MAX_SPARED];
    size_t spared_count;
};

bool reaper_start(struct reaper *reaper, struct ev_loop *loop, struct error *error);

/* The child's callbacks are set. The reaper forgets it just before on_gone. */
void reaper_watch(struct reaper *reaper, struct child *child);

/* Gives a watched child its pid, unless that is another's. */
void reaper_name(struct reaper *reaper, struct child *child, pid_t pid);

bool reaper_is_parent_of(pid_t pid);

/* For one that we shall never reap. If it turns up after all, it is an orphan. */
void reaper_give_up(struct child *child);

/* Whether no orphan is still to be looked for, or waited for. */
bool reaper_is_idle(const struct reaper *reaper);

/* Call it about once a second. */
void reaper_tick(struct reaper *reaper);

#endif
