/*
 * Chooses a transport for each call, and chooses again when an upgrade changes the route. It owns
 * both transports and what they share. Only this module and wait.c know that there are two.
 */
#ifndef CLIENT_ROUTER_H
#define CLIENT_ROUTER_H

#include "client-sdk/direct.h"
#include "client-sdk/relay.h"

struct router {
    struct call_table *calls; /* the client's */
    struct route route;
    struct poller poller; /* opened on demand */
    struct direct direct;
    struct relay relay;
};

void mesh_router_init(struct router *router, struct call_table *calls, const char *program);

/* `socket` may be NULL. Close it even after a failure, which *why explains until then. */
mesh_status mesh_router_open(struct router *router, const char *socket, uint64_t deadline,
                             const char **why);
void mesh_router_close(struct router *router);

/* The first is for the client's fork hook. The second ends every call, and leaves it usable. */
void mesh_router_forked(struct router *router);
void mesh_router_disconnect(struct router *router, const char *why);

/* Afterwards the call no longer needs the user's bytes. */
void mesh_router_send(struct router *router, struct call *call);

/* Must follow a poll or a wait, so that no call is left in `moved` when the user has control. */
void mesh_router_resend_moved(struct router *router);

/* As the transport's `cancel`: for one call, which may have ended, and for all. */
void mesh_router_cancel(struct router *router, struct call *call);
void mesh_router_cancel_all(struct router *router);

/* Room in a task page for the next request, or NULL. It lasts until unreserved. */
void *mesh_router_reserve(struct router *router, size_t len);

static inline void router_unreserve(struct router *router)
{
    if (router->direct.reserved_page)
        mesh_direct_unreserve(&router->direct);
}

static inline bool router_is_idle(const struct router *router)
{
    return transport_is_idle(&router->direct.base) && transport_is_idle(&router->relay.base);
}

/* When the transports next need to be polled. */
static inline uint64_t router_poll_at(const struct router *router)
{
    return clock_earlier(router->direct.base.poll_at, router->relay.base.poll_at);
}

void mesh_router_poll(struct router *router);

/* If the poller is open, makes it readable now, or as soon as there is something to do. */
void mesh_router_arm_poller(struct router *router);

#endif
