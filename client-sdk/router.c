#include "client-sdk/router.h"

#include "abi/out_of_line.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RESERVE_TIMEOUT_NS NS_PER_S

/* Each move takes an upgrade, so this many means a route that we cannot follow. */
enum {
    MOST_MOVES = 16
};

/* The relay learns the route afresh when it connects again. */
static void forget_route(void *owner)
{
    struct transport *relay = &((struct router *)owner)->relay.base;

    if (transport_is_idle(relay))
        relay->ops->close(relay, MESH_CALL_DISCONNECTED, "");
}

static void init_transport(struct router *router, struct transport *transport,
                           const struct transport_ops *ops)
{
    *transport = (struct transport){.ops = ops,
                                    .poll_at = CLOCK_NEVER,
                                    .calls = router->calls,
                                    .route = &router->route,
                                    .poller = &router->poller};
    TAILQ_INIT(&transport->in_flight);
}

static void in_child(void *owner)
{
    struct router *router = owner;

    router->forked = true;
    relay_forked(&router->relay);
    mesh_poller_close(&router->poller);
}

static mesh_status note_error(struct router *router, mesh_status status, const char *why)
{
    if (status != MESH_CALL_OK)
        snprintf(router->error, sizeof router->error, "%s", why);
    return status;
}

static mesh_status connect_relay(struct router *router, uint64_t deadline)
{
    return note_error(router, mesh_relay_connect(&router->relay, deadline),
                      router->relay.link.error);
}

void mesh_router_init(struct router *router, struct call_table *calls)
{
    *router = (struct router){.calls = calls, .poller = POLLER_CLOSED, .relay.link = LINK_CLOSED};
    router->direct = (struct direct){.on_disconnect = forget_route, .owner = router};
    init_transport(router, &router->direct.base, &mesh_direct_ops);
    init_transport(router, &router->relay.base, &mesh_relay_ops);
    mesh_fork_watch(&router->fork_hook, in_child, router);
}

mesh_status mesh_router_open(struct router *router, struct private_supervisor *private,
                             const char *socket, const char *program, uint64_t deadline)
{
    struct route *route = &router->route;

    route->private = private;
    snprintf(route->program, sizeof route->program, "%s", program);
    if (!(socket = private ? "" : mesh_address_chosen(socket)) ||
        (route->socket = strdup(socket))) {
        mesh_status status = connect_relay(router, deadline);

        if (status != MESH_CALL_OK || socket || (route->socket = strdup(router->relay.link.path)))
            return status;
    }
    return note_error(router, MESH_CALL_FAILED, "out of memory");
}

static void disconnect(struct router *router, const char *why)
{
    mesh_direct_ops.close(&router->direct.base, MESH_CALL_DISCONNECTED, why);
    mesh_relay_ops.close(&router->relay.base, MESH_CALL_DISCONNECTED, why);
}

void mesh_router_leave_parent(struct router *router)
{
    const char *why = "the call belongs to the process that forked this one";

    router->forked = false;
    calls_reset_clock(router->calls);
    mesh_calls_disown(router->calls, why);
    disconnect(router, why);
}

void mesh_router_close(struct router *router)
{
    disconnect(router, "closed");
    mesh_poller_close(&router->poller);
    mesh_fork_unwatch(&router->fork_hook);
    mesh_private_release(router->route.private);
    free(router->route.socket);
}

static struct transport *choose(struct router *router, const struct call_params *params)
{
    return route_is_direct(&router->route, params->op) ? &router->direct.base : &router->relay.base;
}

OUT_OF_LINE static mesh_status reconnect(struct router *router, const struct call_params *params)
{
    struct direct *direct = &router->direct;

    /* A request that no frame holds cannot be sent back to us, so its route has to be fresh. */
    if (params->len > FRAME_MAX_PAYLOAD)
        forget_route(router);

    mesh_status status = connect_relay(router, params->deadline);
    if (status != MESH_CALL_OK || choose(router, params) != &direct->base || direct->lease)
        return status;

    struct link unconnected = LINK_CLOSED;
    struct link *link =
        mesh_relay_release_link(&router->relay) ? &router->relay.link : &unconnected;
    status = note_error(router, mesh_direct_connect(direct, link, params->deadline), link->error);
    /* The lease brings the latest route, and may have taken over the relay's link. */
    return status == MESH_CALL_OK && choose(router, params) != &direct->base
               ? connect_relay(router, params->deadline)
               : status;
}

/* Makes sure that the transport which the call needs is connected. */
static inline mesh_status connect_for(struct router *router, const struct call_params *params)
{
    direct_check_lease(&router->direct);
    if (router->direct.lease && choose(router, params) == &router->direct.base)
        return MESH_CALL_OK;
    return reconnect(router, params);
}

static inline void send_once(struct router *router, struct call *call)
{
    direct_rouse(&router->direct);

    mesh_status status = connect_for(router, &call->params);
    call->transport = choose(router, &call->params);
    if (status == MESH_CALL_OK)
        call->transport->ops->start(call->transport, call);
    else
        mesh_call_end(router->calls, call, status, false, "%s", router->error);
}

/* The request is in the call's old page or its old reply, so those outlast every try. */
OUT_OF_LINE static void resend(struct router *router, struct call *call)
{
    struct call_table *calls = router->calls;
    struct leased_page *old_page = call->page;
    void *old_reply = call->owned;
    const char *why = call->reply.message;

    call->page = NULL;
    call->owned = NULL;
    do {
        mesh_call_clear_reply(call);
        /* The supervisor would start it before it looked at the time. */
        if (calls_read_clock(calls) >= call->params.deadline)
            mesh_call_end(calls, call, MESH_CALL_TIMED_OUT, false, "timed out in the queue");
        else if (++call->moves > MOST_MOVES)
            mesh_call_end(calls, call, MESH_CALL_FAILED, false, "%s", why);
        else
            send_once(router, call);
    } while (call->list == &calls->moved);
    if (old_page)
        mesh_lease_put(old_page);
    free(old_reply);
}

/*
 * Whether sending the call would block. The supervisor has just told us the route, so it gets only
 * LINK_GRACE_NS to connect us and lease a page.
 */
static bool would_block(struct router *router, const struct call *call)
{
    struct call_params params = call->params;

    params.deadline = calls_read_clock(router->calls);
    mesh_status status = connect_for(router, &params);
    if (status == MESH_CALL_OK && choose(router, &params) == &router->direct.base)
        status = mesh_direct_await_page(&router->direct, params.deadline);
    return status == MESH_CALL_TIMED_OUT && params.deadline < call->params.deadline;
}

/* Each first waits in the relay for the new route, so a paused supervisor blocks nobody. */
OUT_OF_LINE static void resend_all_moved(struct router *router)
{
    bool is_paused = false;

    for (struct call *call; (call = TAILQ_FIRST(&router->calls->moved));) {
        is_paused = is_paused || (call->asked_route && would_block(router, call));
        if ((call->asked_route && !is_paused) || !mesh_relay_ask_route(&router->relay, call))
            resend(router, call);
    }
    mesh_router_arm_poller(router);
}

/* Must follow a poll or a wait, so that no call is left in `moved` when the user has control. */
static void resend_moved(struct router *router)
{
    if (!TAILQ_EMPTY(&router->calls->moved))
        resend_all_moved(router);
}

static bool router_is_idle(const struct router *router)
{
    return transport_is_idle(&router->direct.base) && transport_is_idle(&router->relay.base);
}

static uint64_t router_poll_at(const struct router *router)
{
    return clock_earlier(router->direct.base.poll_at, router->relay.base.poll_at);
}

/* Polls both transports if it is time to, and says whether it was. */
static bool poll_if_due(struct router *router)
{
    if (router->calls->now < router_poll_at(router))
        return false;
    mesh_direct_ops.poll(&router->direct.base);
    mesh_relay_ops.poll(&router->relay.base);
    return true;
}

void mesh_router_send(struct router *router, struct call *call)
{
    poll_if_due(router);
    send_once(router, call);
    if (call->list == &router->calls->moved)
        resend(router, call);
    resend_moved(router);
}

void *mesh_router_connect_and_reserve(struct router *router, size_t len)
{
    uint64_t deadline = calls_read_clock(router->calls) + RESERVE_TIMEOUT_NS;
    struct call_params params = {.op = MESH_OP_REQ, .len = len, .deadline = deadline};
    void *room = NULL;

    if (connect_for(router, &params) == MESH_CALL_OK && router->route.direct_requests)
        room = mesh_direct_reserve(&router->direct, len, deadline);
    resend_moved(router);
    return room;
}

void mesh_router_arm_poller(struct router *router)
{
    struct poller *poller = &router->poller;
    bool watches_all = true;

    if (poller->epoll_fd < 0)
        return;
    if (!transport_is_idle(&router->relay.base))
        watches_all &= mesh_poller_watch_socket(poller, router->relay.link.fd);
    if (!transport_is_idle(&router->direct.base))
        watches_all &= mesh_poller_watch_page(poller, router->direct.lease->pages[0].page,
                                              router->direct.lease->notes != NULL);
    if (!TAILQ_EMPTY(&router->calls->ended) || mesh_direct_has_ended(&router->direct, NULL))
        mesh_poller_wake(poller);
    if (!watches_all) /* out of threads or memory: slower, and still right */
        mesh_poller_wake_by(poller, router->calls->now + NS_PER_MS);
    if (!router_is_idle(router))
        mesh_poller_wake_by(poller, router_poll_at(router));
}

static struct call *first_in(const struct call_list *list, struct call *wanted)
{
    if (!wanted)
        return TAILQ_FIRST(list);
    return wanted->list == list ? wanted : NULL;
}

/* A stream may have pieces at every look, and must not keep the other calls from their due. */
static void look_around(struct router *router)
{
    if (!transport_is_idle(&router->relay.base))
        mesh_relay_receive(&router->relay, 0);
    calls_read_clock(router->calls);
    poll_if_due(router);
}

static inline struct call *find_ended(struct router *router, struct call *wanted)
{
    struct call *flowing = first_in(&router->calls->ended, wanted)
                               ? NULL
                               : mesh_direct_collect(&router->direct, wanted);

    if (flowing)
        look_around(router);
    resend_moved(router);
    return flowing ? flowing : first_in(&router->calls->ended, wanted);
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
    poll_if_due(router);
    mesh_router_arm_poller(router);
    return find_ended(router, wanted);
}

struct call *mesh_router_wait(struct router *router, struct call *wanted, int wait_ms)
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
        if (!poll_if_due(router))
            sleep_until(router, wanted, clock_earlier(until, router_poll_at(router)));
        direct_note_wait(&router->direct, calls_read_clock(router->calls) - start);
        if ((call = find_ended(router, wanted)))
            return call;
    }
    return check_without_sleeping(router, wanted);
}

bool mesh_router_plan_nap(struct router *router, bool may_spin, struct mesh_nap *nap)
{
    struct direct *direct = &router->direct;

    if (!TAILQ_EMPTY(&router->calls->ended) || transport_is_idle(&direct->base))
        return false;
    direct->spin.is_patient = !TAILQ_NEXT(TAILQ_FIRST(&direct->base.in_flight), link);
    if (may_spin && mesh_direct_spin(direct, NULL))
        return false;
    struct page *bell_page = direct->lease->pages[0].page;
    *nap = (struct mesh_nap){&bell_page->rings, mesh_page_ask_for_wake(bell_page),
                             router_poll_at(router)};
    return !mesh_direct_has_ended(direct, NULL);
}
