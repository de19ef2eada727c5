#include "base/lock.h"

#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static bool refuse(const struct lock *lock, const char *what, struct error *error)
{
    struct flock holder = {.l_type = F_WRLCK};

    if (errno != EAGAIN && errno != EACCES)
        error_errno(error, "cannot lock %s", lock->path);
    else if (fcntl(lock->fd, F_GETLK, &holder) == 0 && holder.l_pid > 0)
        error_set(error, "%s is already in use by another meshvisord, pid %d", what, holder.l_pid);
    else
        error_set(error, "%s is already in use by another meshvisord", what);
    close(lock->fd);
    return false;
}

bool lock_take(struct lock *lock, const char *path, const char *what, struct error *error)
{
    snprintf(lock->path, sizeof lock->path, "%s", path);
    for (;;) {
        lock->fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (lock->fd < 0)
            return error_errno(error, "cannot use %s: cannot open %s", what, path);
        /* Not flock(), which a child between fork and exec would go on holding after our death. */
        if (fcntl(lock->fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0)
            return refuse(lock, what, error);
        /* Its last holder may have removed the file between our open and our lock. */
        if (files_has_name(lock->fd, path))
            return true;
        close(lock->fd);
    }
}

void lock_release(struct lock *lock)
{
    unlink(lock->path);
    close(lock->fd);
}
