/*
 * Preloaded into meshvisord by test_logs.py. It concerns only the log of the program "test".
 *
 * FAULT="kill rename .part 2" kills the daemon at the second rename of a file whose name ends so;
 * with "full", that call and all like it from then on fail with ENOSPC. A write first does half of
 * its work. Either makes the file `struck`. With "hang", one write waits until that is removed.
 *
 * What reaches test.log is copied to the file `written`. The wall clock is off by as many days as
 * the link `days` says.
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
#include <time.h>
#include <unistd.h>

static char effect[8], call[8], ending[8];
static _Atomic long countdown;

__attribute__((constructor)) static void set_up(void)
{
    const char *fault = getenv("FAULT");
    char count[8];

    unsetenv("LD_PRELOAD"); /* workers are to run as usual */
    if (fault && sscanf(fault, "%7s %7s %7s %7s", effect, call, ending, count) == 4)
        countdown = strtol(count, NULL, 10);
}

static bool ends_in(const char *path, const char *end)
{
    return strlen(path) >= strlen(end) && strcmp(path + strlen(path) - strlen(end), end) == 0;
}

static bool is_due(const char *name, const char *path)
{
    return strcmp(name, call) == 0 && strstr(path, "/logs/test.") && ends_in(path, ending) &&
           --countdown <= 0;
}

static int strike(void)
{
    close(open("struck", O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    if (strcmp(effect, "kill") == 0)
        raise(SIGKILL);
    errno = ENOSPC;
    return -1;
}

static const char *path_of(int fd, char path[PATH_MAX])
{
    char link[40];

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t n = readlink(link, path, PATH_MAX - 1);
    path[n > 0 ? n : 0] = '\0';
    return path;
}

ssize_t write(int fd, const void *buf, size_t n)
{
    char path[PATH_MAX];
    bool due = is_due("write", path_of(fd, path));

    if (due && strcmp(effect, "hang") == 0) {
        if (countdown == 0)
            for (strike(); access("struck", F_OK) == 0;)
                usleep(1000);
        due = false;
    }
    if (due && countdown < 0)
        return strike();

    ssize_t done = syscall(SYS_write, fd, buf, due ? n / 2 : n);
    if (done > 0 && ends_in(path, "/logs/test.log")) {
        int copy = open("written", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

        syscall(SYS_write, copy, buf, done);
        close(copy);
    }
    return done;
}

int fsync(int fd)
{
    char path[PATH_MAX];

    return is_due("fsync", path_of(fd, path)) ? strike() : (int)syscall(SYS_fsync, fd);
}

int rename(const char *old, const char *new)
{
    return is_due("rename", old) ? strike() : renameat(AT_FDCWD, old, AT_FDCWD, new);
}

int unlink(const char *name)
{
    return is_due("unlink", name) ? strike() : unlinkat(AT_FDCWD, name, 0);
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
    char days[8] = "";

    if (clock_id == CLOCK_REALTIME && readlink("days", days, sizeof days - 1) > 0)
        tp->tv_sec += strtol(days, NULL, 10) * 24 * 3600;
    return result;
}
