#include "base/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Inherited descriptors above this are not counted. */
enum {
    HIGHEST_COUNTED = 1024
};

size_t descriptors_raise_limit(void)
{
    struct rlimit before = {0};

    getrlimit(RLIMIT_NOFILE, &before);
    struct rlimit raised = {before.rlim_max, before.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : before.rlim_cur;
}

void descriptors_init(struct descriptors *budget)
{
    getrlimit(RLIMIT_NOFILE, &budget->original);
    budget->limit = descriptors_raise_limit();
    budget->booked = 0;

    /* With one system call, which takes no more descriptors than the limit. */
    struct pollfd all[HIGHEST_COUNTED];
    size_t count = budget->limit < HIGHEST_COUNTED ? budget->limit : HIGHEST_COUNTED;
    for (size_t fd = 0; fd < count; fd++)
        all[fd] = (struct pollfd){.fd = (int)fd, .revents = POLLNVAL};
    poll(all, count, 0);
    for (size_t fd = 0; fd < count; fd++)
        budget->booked += !(all[fd].revents & POLLNVAL);
}

bool descriptors_book(struct descriptors *budget, size_t n, enum descriptor_margin margin)
{
    if (budget->booked + n + margin > budget->limit) {
        errno = EMFILE;
        return false;
    }
    budget->booked += n;
    return true;
}

void descriptors_release(struct descriptors *budget, size_t n)
{
    budget->booked -= n;
}

bool descriptors_fill_standard(bool usable)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        int wrong_way = fd == STDIN_FILENO ? O_WRONLY : O_RDONLY;

        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", usable ? O_RDWR : wrong_way) != fd)
            return false;
    }
    return true;
}

void descriptors_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

void descriptors_close_from(int first)
{
    struct rlimit limit;

    if (syscall(SYS_close_range, first, ~0U, 0) == 0 || getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    for (int fd = first; (rlim_t)fd < limit.rlim_cur; fd++)
        close(fd);
}
