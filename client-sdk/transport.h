/*
 * What carries calls to a program: direct.h or relay.h. Each has this as its first member.
 *
 * A transport owns the calls that are in flight on it, and ends each into the call table. It knows
 * nothing of the other transport, or of why it was chosen.
 */
#ifndef CLIENT_TRANSPORT_H
#define CLIENT_TRANSPORT_H

#include "client-sdk/call.h"
#include "client-sdk/poller.h"

struct transport_ops {
    /* It must be connected. The call is then in flight, or has ended or moved. */
    void (*start)(struct transport *transport, struct call *call);

    /* Does what is due, such as timing calls out, and sets `poll_at` afresh. It never sleeps. */
    void (*poll)(struct transport *transport);

    /* Times a call out now. It ends as soon as the transport knows whether it had started. */
    void (*cancel)(struct transport *transport, struct call *call);

    /* Ends every call with this verdict, and disconnects. It can be connected again. */
    void (*close)(struct transport *transport, mesh_status status, const char *why);
};

struct transport {
    const struct transport_ops *ops;
    struct call_list in_flight; /* oldest first */
    uint64_t poll_at;
    struct call_table *calls; /* these three are the router's, and both transports use them */
    struct route *route;
    struct poller *poller;
};

static inline bool transport_is_idle(const struct transport *transport)
{
    return TAILQ_EMPTY(&transport->in_flight);
}

static inline void transport_poll_by(struct transport *transport, uint64_t when)
{
    transport->poll_at = clock_earlier(transport->poll_at, when);
}

#endif
