#include "client-sdk/wait.h"

#include <poll.h>

static struct call *first_in(const struct call_list *list, struct call *wanted)
{
    if (!wanted)
        return TAILQ_FIRST(list);
    return wanted->list == list ? wanted : NULL;
}

static struct call *find_ended(struct router *router, struct call *wanted)
{
    if (!first_in(&router->calls->ended, wanted))
        mesh_direct_collect(&router->direct, wanted);
    mesh_router_resend_moved(router);
    return first_in(&router->calls->ended, wanted);
}

/* No system call waits for both a futex and a socket. Without a poller, we take turns. */
static void sleep_on_both(struct router *router, uint64_t until)
{
    if (mesh_poller_open(&router->poller)) {
        mesh_poller_clear(&router->poller);
        mesh_router_arm_poller(router);
        poll(&(struct pollfd){router->poller.epoll_fd, POLLIN, 0}, 1, clock_ms_until(until));
    } else {
        mesh_direct_sleep(&router->direct, NULL,
                          clock_earlier(until, router->calls->now + NS_PER_MS));
    }
    mesh_relay_receive(&router->relay, 0);
}

static void sleep_until(struct router *router, struct call *wanted, uint64_t until)
{
    if (!first_in(&router->direct.base.in_flight, wanted))
        mesh_relay_receive(&router->relay, until);
    else if (first_in(&router->relay.base.in_flight, wanted))
        sleep_on_both(router, until);
    else
        mesh_direct_sleep(&router->direct, wanted, until);
}

/* If nothing has ended, the poller is left unready, and armed. */
static struct call *check_without_sleeping(struct router *router, struct call *wanted)
{
    bool polled = router->poller.epoll_fd >= 0;

    if (polled)
        mesh_poller_clear(&router->poller);
    if (polled || !transport_is_idle(&router->relay.base))
        mesh_relay_receive(&router->relay, 0);
    calls_read_clock(router->calls);
    mesh_router_poll(router);
    mesh_router_arm_poller(router);
    return find_ended(router, wanted);
}

struct call *mesh_wait(struct router *router, struct call *wanted, int wait_ms)
{
    struct call *call = find_ended(router, wanted);

    if (call)
        return call;
    if (wait_ms != 0 && first_in(&router->direct.base.in_flight, wanted) &&
        mesh_direct_spin(&router->direct, wanted) && (call = find_ended(router, wanted)))
        return call;

    uint64_t start = calls_read_clock(router->calls);
    uint64_t until = wait_ms < 0 ? CLOCK_NEVER : start + (uint64_t)wait_ms * NS_PER_MS;
    while (router->calls->now < until && !router_is_idle(router)) {
        if (!mesh_router_poll(router))
            sleep_until(router, wanted, clock_earlier(until, router_poll_at(router)));
        direct_note_wait(&router->direct, calls_read_clock(router->calls) - start);
        if ((call = find_ended(router, wanted)))
            return call;
    }
    return check_without_sleeping(router, wanted);
}
