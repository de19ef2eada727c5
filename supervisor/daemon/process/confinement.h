/*
 * A pool's sandbox in use: the homes of its processes, and the refereeing of their signals. A
 * command without a sandbox has only the homes, so that a killed process leaves no input behind.
 *
 *     FOLDER/POOL      what a template may write, so that its forks can be given parts of it
 *     FOLDER/POOL/N    one process's HOME and TMPDIR
 */
#ifndef PROCESS_CONFINEMENT_H
#define PROCESS_CONFINEMENT_H

#include "base/job_thread.h"
#include "sandbox/sandbox.h"

#include <limits.h>

enum {
    CONFINEMENT_DESCRIPTORS = 2 /* for each process that is executed */
};

/* What all of a supervisor's sandboxes have in common. */
struct confinement_site {
    const char *folder; /* in the state folder; NULL if there is nowhere for homes */
    const char *const *hidden;
    size_t hidden_count;
    struct job_thread *removals;
    uint64_t last_number;
};

struct confinement {
    bool has_sandbox;
    struct sandbox sandbox;
    struct confinement_site *site;
    uint64_t number;
    struct home_removal *removal;
    unsigned holders;
};

/* It has one holder. The last to let go has its folder removed. The second allows NULL. */
struct confinement *confinement_open(struct confinement_site *site, const struct manifest *manifest,
                                     const char *folder, const char *image, struct error *error);
void confinement_release(struct confinement *confinement);
struct confinement *confinement_hold(struct confinement *confinement);

/* Homes are known by their numbers, and 0 is the pool's folder. */
uint64_t confinement_new_home(struct confinement *confinement);
void confinement_name_home(const struct confinement *confinement, uint64_t home,
                           char out[PATH_MAX]);

/*
 * A removal is planned before its home is made, so that no lack of memory can leave that behind.
 * The first returns memory from malloc, or NULL. The second takes that, and allows NULL.
 */
struct home_removal *confinement_plan_removal(const struct confinement *confinement, uint64_t home);
void confinement_remove_home(struct home_removal *removal);

/* It may block, and may be called between fork and exec. It fails with errno. */
bool confinement_make_home(const struct confinement *confinement, uint64_t home);

/*
 * Starts to referee the signals of a process that is about to be executed, and of all its forks,
 * for as long as any lives. Returns the socket for sandbox_enter, or -1 with errno.
 */
int confinement_referee(const struct confinement *confinement);

#endif
