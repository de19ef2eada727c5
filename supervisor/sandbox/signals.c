#include "sandbox/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    MOST_GENERATIONS = 64
};

/* Its process if it is a thread, and otherwise its parent. 0 if /proc does not say. */
static pid_t next_above(pid_t pid)
{
    char text[512];

    snprintf(text, sizeof text, "/proc/%d/status", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t len = read(fd, text, sizeof text - 1);
    close(fd);
    text[len > 0 ? len : 0] = '\0';

    /* A name cannot pass for these, since the kernel escapes its line ends. */
    const char *process = strstr(text, "\nTgid:"), *parent = strstr(text, "\nPPid:");
    if (!process || !parent)
        return 0;
    pid_t tgid = (pid_t)strtol(process + strlen("\nTgid:"), NULL, 10);
    return tgid != pid ? tgid : (pid_t)strtol(parent + strlen("\nPPid:"), NULL, 10);
}

/* Not a group, nor all processes, which 0 and less would mean. */
static bool is_own(pid_t target, pid_t asking_thread)
{
    for (int i = 0; i < MOST_GENERATIONS && target > 1; i++, target = next_above(target))
        if (tgkill(target, asking_thread, 0) == 0)
            return true;
    return false;
}

bool signals_referee(int listener)
{
    struct pollfd news = {listener, POLLIN, 0};
    struct seccomp_notif question = {0};

    /* The ioctl waits if there never was a question, and fails if one has been withdrawn. */
    if (poll(&news, 1, 0) < 0 || !(news.revents & POLLIN))
        return !(news.revents & POLLHUP);
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &question) < 0)
        return true;

    /* Each of these calls has its target first, in a register that the asker cannot change now. */
    pid_t target = (pid_t)question.data.args[0];
    struct seccomp_notif_resp answer = {.id = question.id};
    if (is_own(target, (pid_t)question.pid))
        answer.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else
        answer.error = target > 0 && kill(target, 0) < 0 && errno == ESRCH ? -ESRCH : -EPERM;
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    return true;
}
