/*
 * The descriptor of mesh_client_fd: an epoll set of the link, a timer for chores, and an eventfd.
 *
 * A futex cannot be polled, so a thread turns wakes of the lease's into writes to the eventfd. It
 * touches nothing else of the client's.
 */
#include "client-sdk/internal.h"

#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

static bool watch(const struct poller *poller, int fd)
{
    return fd >= 0 && epoll_ctl(poller->epoll_fd, EPOLL_CTL_ADD, fd,
                                &(struct epoll_event){.events = EPOLLIN}) == 0;
}

bool mesh_poller_open(mesh_client *client)
{
    struct poller *poller = &client->poller;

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

static void *relay_wakes(void *argument)
{
    struct poller *poller = argument;
    uint32_t *rings = &poller->bell_page->rings;

    for (uint32_t seen = poller->rings_seen;;) {
        futex_wait(rings, seen, FUTEX_BITSET_MATCH_ANY, NULL);
        /* In this order: a wake to stop that we have counted is one whose flag we then see. */
        seen = LOAD_ORDERED(rings);
        if (LOAD_ORDERED(&poller->stopping))
            return NULL;
        eventfd_write(poller->event_fd, 1);
    }
}

static bool start_thread(struct poller *poller, struct page *bell_page)
{
    sigset_t all, before;

    poller->bell_page = bell_page;
    poller->rings_seen = LOAD_ORDERED(&bell_page->rings);
    poller->stopping = false;
    /* The program's signals are for its own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&poller->thread, NULL, relay_wakes, poller) != 0)
        poller->bell_page = NULL;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return poller->bell_page != NULL;
}

void mesh_poller_stop_thread(struct poller *poller)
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

static bool has_news(const mesh_client *client)
{
    const struct call *call;

    TAILQ_FOREACH (call, &client->direct, link)
        if (mesh_direct_has_ended(call))
            return true;
    return !TAILQ_EMPTY(&client->ended);
}

/* Sees to it that the descriptor is readable now, or becomes so when there is something to do. */
void mesh_poller_arm(mesh_client *client)
{
    struct poller *poller = &client->poller;
    uint64_t next = client->next_chore;
    bool complete = true;

    if (poller->epoll_fd < 0)
        return;
    if (poller->link_fd < 0 && !TAILQ_EMPTY(&client->relayed) &&
        (complete = watch(poller, client->link.fd)))
        poller->link_fd = client->link.fd;
    if (!TAILQ_EMPTY(&client->direct)) {
        complete &= poller->bell_page || start_thread(poller, client->session->pages[0].page);
        mesh_page_ask_for_wake(client->session->pages[0].page);
    }
    if (has_news(client))
        eventfd_write(poller->event_fd, 1);

    if (!complete) /* out of threads or memory: slower, and still right */
        next = clock_earlier(next, client->now + NS_PER_MS);
    if (next < poller->timer_at && client->submitted > 0) {
        poller->timer_at = next;
        timerfd_settime(poller->timer_fd, TFD_TIMER_ABSTIME,
                        &(struct itimerspec){.it_value = clock_timespec(next)}, NULL);
    }
}

void mesh_poller_forget_link(struct poller *poller)
{
    if (poller->link_fd >= 0)
        epoll_ctl(poller->epoll_fd, EPOLL_CTL_DEL, poller->link_fd, NULL);
    poller->link_fd = -1;
}

/* Also from the fork handler, so it calls nothing but close(). */
void mesh_poller_close(struct poller *poller)
{
    const int fds[] = {poller->epoll_fd, poller->event_fd, poller->timer_fd};

    *poller = POLLER_CLOSED;
    for (size_t i = 0; i < sizeof fds / sizeof fds[0]; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}
