/*
 * The transport that sends calls over the control socket, for the supervisor to relay: to plain
 * workers, through a request window, and as job items. It owns that connection, which is also how
 * a client first learns its route.
 */
#ifndef CLIENT_RELAY_H
#define CLIENT_RELAY_H

#include "client-sdk/transport.h"

struct relay {
    struct transport base;
    struct link link;
    size_t unfinished_bytes;   /* of a reply, when we last looked */
    uint64_t unfinished_until; /* when we stop expecting the rest */
    bool has_cancelled;        /* so a reply that nobody wants may still come */
};

extern const struct transport_ops mesh_relay_ops;

/* Unless it is connected, connects and learns the route. link.error explains a failure. */
mesh_status mesh_relay_connect(struct relay *relay, uint64_t deadline);

/* Lets a lease take its link over. False if a reply may still come on it. */
bool mesh_relay_release_link(struct relay *relay);

/* Holds a moved call until the new route comes, then returns it to `moved`. False if it cannot. */
bool mesh_relay_ask_route(struct relay *relay, struct call *call);

/* Waits for one reply at most until then, and takes any others that have come too. */
void mesh_relay_receive(struct relay *relay, uint64_t until);

/* For a fork hook. */
static inline void relay_forked(struct relay *relay)
{
    mesh_fork_close(&relay->link.fd);
}

#endif
