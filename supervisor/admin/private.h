/*
 * A meshvisord of our own, which ends with us and leaves nothing behind, however we end.
 *
 * A keeper process stands between the two. It makes a temporary folder and starts the supervisor.
 * When we hang up or die, it stops the supervisor and removes the folder. Both are outside our
 * process group, so Ctrl-C reaches neither.
 */
#ifndef ADMIN_PRIVATE_H
#define ADMIN_PRIVATE_H

#include "base/error.h"

#include <sys/types.h>

enum {
    PRIVATE_MAX_FLAGS = 8,
    PRIVATE_MAX_FDS = 3,
};

struct private_plan {
    const char *program, *name; /* the absolute path of its catalog's only folder, or NULL */
    const char *flags[PRIVATE_MAX_FLAGS + 1]; /* more for meshvisord, up to a NULL */
    int fds[PRIVATE_MAX_FDS];                 /* which it gets as 3 and so on */
    int fd_count;
};

struct private_supervisor {
    char socket[108];
    pid_t keeper;
    int tie;
};

/* Returns once the socket takes connections. We must have one thread. A failure leaves nothing. */
bool private_start(struct private_supervisor *supervisor, const struct private_plan *plan,
                   struct error *error);

/* Returns once its processes and its folder are gone. */
void private_stop(struct private_supervisor *supervisor);

#endif
