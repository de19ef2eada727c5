/*
 * The cgroups of one run of the supervisor, inside the one that was delegated to it:
 *
 *     meshvisor.ID/supervisor      itself, and the workers that have neither `cpu` nor `mem_mb`
 *     meshvisor.ID/NAME-N          the processes of an image that has one of them: see limits.h
 *
 * The ID is new in each run, so any other is a dead supervisor's.
 */
#ifndef PROCESS_SUBTREE_H
#define PROCESS_SUBTREE_H

#include "base/job_thread.h"
#include "daemon/process/cgroup.h"

#include <stdint.h>

struct subtree {
    char delegated[CGROUP_PATH_BYTES];
    char path[CGROUP_PATH_BYTES];       /* empty if there is no subtree */
    bool has_cpu, has_memory, has_pids; /* controllers */
    struct error lack;                  /* why there is none, or why a controller is missing */
    int lock;
    uint64_t last_number; /* in the names of its groups */
    struct ev_loop *loop;
    struct job_thread changes;
    bool has_thread;
};

/*
 * Moves the supervisor in, and clears away what a dead one left. `choice` is "auto" (or NULL),
 * "none" or a cgroup's folder. To have no subtree is a failure only in the last case.
 */
bool subtree_open(struct subtree *subtree, const char *choice, struct ev_loop *loop,
                  struct error *error);

/* The one that makes and removes groups, in order. It starts with its first use. NULL, with errno.
 */
struct job_thread *subtree_thread(struct subtree *subtree);

/* At the exit. It kills whatever is left, and waits for that. */
void subtree_close(struct subtree *subtree);

/* cgroup_remove on a background thread, with retries. What stays goes with the group above. */
void subtree_remove_later(struct subtree *subtree, const char *group);

#endif
