#include "client-sdk/poller.h"

#include "abi/clock.h"

#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#define WARY_SLEEP_NS (250 * NS_PER_MS)

static bool watch(const struct poller *poller, int fd)
{
    return fd >= 0 && epoll_ctl(poller->epoll_fd, EPOLL_CTL_ADD, fd,
                                &(struct epoll_event){.events = EPOLLIN}) == 0;
}

bool mesh_poller_open(struct poller *poller)
{
    if (poller->epoll_fd >= 0)
        return true;
    poller->timer_at = CLOCK_NEVER;
    if ((poller->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
        watch(poller, poller->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) &&
        watch(poller,
              poller->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)))
        return true;

    int code = errno;
    mesh_poller_close(poller);
    errno = code;
    return false;
}

static void *forward_wakes(void *argument)
{
    struct poller *poller = argument;
    uint32_t *rings = &poller->bell_page->rings;

    for (uint32_t seen = poller->rings_seen;;) {
        /* A hostile worker could move us to a futex of its own, where no wake would reach us. */
        struct timespec until = clock_timespec(poller->is_wary ? clock_now() + WARY_SLEEP_NS : 0);
        uint32_t before = seen;
        bool timed_out =
            futex_wait(rings, seen, FUTEX_BITSET_MATCH_ANY, poller->is_wary ? &until : NULL) < 0 &&
            errno == ETIMEDOUT;

        /* The count first: if it includes the wake that says to stop, we then see the flag. */
        seen = LOAD_ORDERED(rings);
        if (LOAD_ORDERED(&poller->stopping))
            return NULL;
        if (!timed_out || seen != before)
            eventfd_write(poller->event_fd, 1);
    }
}

static bool start_thread(struct poller *poller, struct page *bell_page, bool is_wary)
{
    sigset_t all, before;

    poller->bell_page = bell_page;
    poller->rings_seen = LOAD_ORDERED(&bell_page->rings);
    poller->stopping = false;
    poller->is_wary = is_wary;
    /* The program's signals are for its own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&poller->thread, NULL, forward_wakes, poller) != 0)
        poller->bell_page = NULL;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return poller->bell_page != NULL;
}

bool mesh_poller_watch_page(struct poller *poller, struct page *bell_page, bool is_wary)
{
    bool has_thread = poller->bell_page || start_thread(poller, bell_page, is_wary);

    mesh_page_ask_for_wake(bell_page);
    return has_thread;
}

void mesh_poller_unwatch_page(struct poller *poller)
{
    if (!poller->bell_page)
        return;
    STORE_ORDERED(&poller->stopping, true);
    mesh_page_wake(poller->bell_page);
    pthread_join(poller->thread, NULL);
    poller->bell_page = NULL;
}

void mesh_poller_clear(struct poller *poller)
{
    uint64_t count;

    eventfd_read(poller->event_fd, &count);
    if (poller->timer_at <= clock_now()) {
        timerfd_settime(poller->timer_fd, 0, &(struct itimerspec){0}, NULL);
        poller->timer_at = CLOCK_NEVER;
    }
}

void mesh_poller_wake(struct poller *poller)
{
    eventfd_write(poller->event_fd, 1);
}

void mesh_poller_wake_by(struct poller *poller, uint64_t when)
{
    if (when >= poller->timer_at)
        return;
    poller->timer_at = when;
    timerfd_settime(poller->timer_fd, TFD_TIMER_ABSTIME,
                    &(struct itimerspec){.it_value = clock_timespec(when)}, NULL);
}

bool mesh_poller_watch_socket(struct poller *poller, int fd)
{
    if (poller->socket_fd < 0 && watch(poller, fd))
        poller->socket_fd = fd;
    return poller->socket_fd >= 0;
}

void mesh_poller_unwatch_socket(struct poller *poller)
{
    if (poller->socket_fd >= 0)
        epoll_ctl(poller->epoll_fd, EPOLL_CTL_DEL, poller->socket_fd, NULL);
    poller->socket_fd = -1;
}

void mesh_poller_close(struct poller *poller)
{
    const int fds[] = {poller->epoll_fd, poller->event_fd, poller->timer_fd};

    *poller = POLLER_CLOSED;
    for (size_t i = 0; i < sizeof fds / sizeof fds[0]; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}
