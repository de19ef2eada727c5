/* Lock files, which keep a second supervisor off a socket or a state folder. */
#ifndef BASE_LOCK_H
#define BASE_LOCK_H

#include "base/error.h"

#include <limits.h>

/* The kernel drops the lock when the process ends, so a file that a kill leaves does no harm. */
struct lock {
    int fd;
    char path[PATH_MAX];
};

/* `what` names the thing guarded, for the message. */
bool lock_take(struct lock *lock, const char *path, const char *what, struct error *error);

void lock_release(struct lock *lock);

#endif
