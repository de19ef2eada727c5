/*
 * Chooses a transport for each call, chooses again when an upgrade changes the route, and waits for
 * calls to end by whichever means suits the transports in use. It owns both, and what they share.
 */
#ifndef CLIENT_ROUTER_H
#define CLIENT_ROUTER_H

#include "client-sdk/direct.h"
#include "client-sdk/relay.h"
#include "client-sdk/unexported.h"

struct router {
    struct call_table *calls; /* the client's */
    struct route route;
    struct poller poller; /* opened on demand */
    struct direct direct;
    struct relay relay;
    struct fork_hook fork_hook;
    bool forked; /* this is a child's copy, which still has the parent's calls */
    char error[sizeof LINK_CLOSED.error]; /* why it last failed to connect */
};

void mesh_router_init(struct router *router, struct call_table *calls);

/*
 * It takes over a hold on `private`, if that is not NULL. `socket` may be NULL. Close it even after
 * a failure. Closing ends every call.
 */
mesh_status mesh_router_open(struct router *router, struct private_supervisor *private,
                             const char *socket, const char *program, uint64_t deadline);
void mesh_router_close(struct router *router);

/* In a forked child: ends the parent's calls, and starts afresh. */
void mesh_router_leave_parent(struct router *router);

/* Must precede any other use. */
static inline void router_check_fork(struct router *router)
{
    if (router->forked)
        mesh_router_leave_parent(router);
}

/* Afterwards the call no longer needs the user's bytes. */
void mesh_router_send(struct router *router, struct call *call);

/* As mesh_direct_reserve, but it connects and leases if need be. */
void *mesh_router_connect_and_reserve(struct router *router, size_t len);

/* The same. With a spare page it needs no clock: the call will check the lease. */
static inline void *router_reserve(struct router *router, size_t len)
{
    if (!router->route.direct_requests)
        return NULL;
    void *room = mesh_direct_reserve(&router->direct, len, 0);
    return room ? room : mesh_router_connect_and_reserve(router, len);
}

/* Returns `wanted`, or any call if that is NULL, once it has ended or has pieces; NULL after
 * wait_ms. */
struct call *mesh_router_wait(struct router *router, struct call *wanted, int wait_ms);

/* As mesh_client_plan_nap. */
bool mesh_router_plan_nap(struct router *router, bool may_spin, struct mesh_nap *nap);

/* If the poller is open, makes it readable now, or as soon as there is something to do. */
void mesh_router_arm_poller(struct router *router);

#endif
