/*
 * Linked into a copy of meshvisord, to spoil one write of its stored state.
 *
 * With SABOTAGE="fail N" the Nth call that changes the images, the views or the state file fails
 * with ENOSPC, and with "kill N" the daemon gets SIGKILL there. A write does half its work first.
 * With "hold", each copy of an image makes the file `held`, and waits for the file `go`.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The linker sends the daemon's calls of these here. */
int __real_open(const char *path, int flags, ...), __wrap_open(const char *path, int flags, ...);
ssize_t __real_write(int fd, const void *bytes, size_t len);
ssize_t __wrap_write(int fd, const void *bytes, size_t len);
ssize_t __real_sendfile(int out, int in, off_t *offset, size_t len);
ssize_t __wrap_sendfile(int out, int in, off_t *offset, size_t len);
int __real_fsync(int fd), __wrap_fsync(int fd);
int __real_rename(const char *from, const char *to),
    __wrap_rename(const char *from, const char *to);
int __real_mkdir(const char *path, mode_t mode), __wrap_mkdir(const char *path, mode_t mode);
char *__real_mkdtemp(char *path), *__wrap_mkdtemp(char *path);

static bool is_chosen(const char *path)
{
    static unsigned long calls;
    const char *order = getenv("SABOTAGE"), *inside = strstr(path, "/state");

    if (!order || !inside)
        return false;
    inside += strlen("/state");
    if (inside[0] && strncmp(inside, "/images/", 8) != 0 && strncmp(inside, "/views/", 7) != 0 &&
        strncmp(inside, "/programs", 9) != 0)
        return false;
    return __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED) == strtoul(order + 4, NULL, 10);
}

static bool is_chosen_fd(int fd)
{
    char link[32], path[PATH_MAX] = "";

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && is_chosen(path);
}

static int spoil(void)
{
    const char *order = getenv("SABOTAGE");

    __real_write(STDERR_FILENO, "sabotaged\n", 10);
    if (order && order[0] == 'k')
        kill(getpid(), SIGKILL);
    errno = ENOSPC;
    return -1;
}

int __wrap_open(const char *path, int flags, ...)
{
    va_list args;

    va_start(args, flags);
    mode_t mode = flags & O_CREAT ? va_arg(args, mode_t) : 0;
    va_end(args);
    return flags & O_CREAT && is_chosen(path) ? spoil() : __real_open(path, flags, mode);
}

ssize_t __wrap_write(int fd, const void *bytes, size_t len)
{
    if (!is_chosen_fd(fd))
        return __real_write(fd, bytes, len);
    __real_write(fd, bytes, len / 2);
    return spoil();
}

ssize_t __wrap_sendfile(int out, int in, off_t *offset, size_t len)
{
    if (!is_chosen_fd(out))
        return __real_sendfile(out, in, offset, len);
    __real_sendfile(out, in, offset, 1000);
    return spoil();
}

int __wrap_fsync(int fd)
{
    return is_chosen_fd(fd) ? spoil() : __real_fsync(fd);
}

int __wrap_rename(const char *from, const char *to)
{
    return is_chosen(to) ? spoil() : __real_rename(from, to);
}

/* Not the state folder itself, without which the daemon rightly does not start. */
int __wrap_mkdir(const char *path, mode_t mode)
{
    return strstr(path, ".image-") && is_chosen(path) ? spoil() : __real_mkdir(path, mode);
}

char *__wrap_mkdtemp(char *path)
{
    const char *order = getenv("SABOTAGE");

    if (order && strcmp(order, "hold") == 0) {
        close(creat("held", 0600));
        while (access("go", F_OK) < 0)
            usleep(1000);
    }
    return is_chosen(path) && spoil() < 0 ? NULL : __real_mkdtemp(path);
}
