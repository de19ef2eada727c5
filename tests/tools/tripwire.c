/*
 * For LD_PRELOAD: stops the supervisor at one step of its work on a folder.
 *
 * Steps count once the file $TRIPWIRE exists. It holds "kill N FOLDER" or "fail N FOLDER", and is
 * removed at step N, which is then a SIGKILL or an ENOSPC. With "hold N FOLDER", step N waits until
 * the test removes it.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool trips(const char *path)
{
    static long steps;
    const char *file = getenv("TRIPWIRE");
    char order[PATH_MAX] = "", *folder;
    int fd = file ? open(file, O_RDONLY | O_CLOEXEC) : -1;

    if (fd < 0)
        return false;
    ssize_t len = read(fd, order, sizeof order - 1);
    close(fd);
    long wanted = strtol(order + sizeof "kill", &folder, 10);
    if (len <= 0 || !strstr(path, folder + 1) || ++steps != wanted)
        return false;
    while (order[0] == 'h' && access(file, F_OK) == 0)
        usleep(1000);
    if (order[0] == 'h')
        return false;
    syscall(SYS_unlinkat, AT_FDCWD, file, 0);
    if (order[0] == 'k')
        raise(SIGKILL);
    errno = ENOSPC;
    return true;
}

static bool trips_on(int fd)
{
    char name[32], path[PATH_MAX] = "";

    snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
    return readlink(name, path, sizeof path - 1) > 0 && trips(path);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int mkdir(const char *path, mode_t mode)
{
    return trips(path) ? -1 : (int)syscall(SYS_mkdirat, AT_FDCWD, path, mode);
}

int link(const char *from, const char *to)
{
    return trips(to) ? -1 : (int)syscall(SYS_linkat, AT_FDCWD, from, AT_FDCWD, to, 0);
}

int rename(const char *from, const char *to)
{
    return trips(to) ? -1 : (int)syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
}

int unlink(const char *path)
{
    return trips(path) ? -1 : (int)syscall(SYS_unlinkat, AT_FDCWD, path, 0);
}

ssize_t write(int fd, const void *bytes, size_t len)
{
    return trips_on(fd) ? -1 : syscall(SYS_write, fd, bytes, len);
}

int fsync(int fd)
{
    return trips_on(fd) ? -1 : (int)syscall(SYS_fsync, fd);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
