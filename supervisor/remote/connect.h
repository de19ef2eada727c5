/*
 * A connection to NATS, for meshadm and meshvisor-nats alike. We make it the first time, since
 * libnats's own retries end at a server that says nothing. libnats makes it again.
 */
#ifndef REMOTE_CONNECT_H
#define REMOTE_CONNECT_H

#include "remote/options.h"

#include <mesh/client.h>

enum remote_state {
    REMOTE_NEW,
    REMOTE_UP,
    REMOTE_AWAY,
    REMOTE_CLOSED /* by its owner; or by libnats, at a server's error or its second refusal */
};

/* Start from the first three. One with `on_change` must last as long as libnats's threads. */
struct remote_connection {
    const char *url;

    /*
     * Without it, a connection that is lost is closed. libnats calls it with each new state, and
     * with AWAY and the reason whenever the server refuses to have us back.
     */
    void (*on_change)(struct remote_connection *connection, enum remote_state state,
                      const char *refusal);
    void *owner;

    natsConnection *nats; /* the owner destroys it */

    /* Kept only with `on_change`. Asking libnats would wait for any attempt that it is making. */
    _Atomic enum remote_state state;
    unsigned hang_ups; /* the watchdog's, before that attempt */
};

/* Tries once. Returns OK, DISCONNECTED if no server answers, or DENIED if sign-in or TLS fails. */
mesh_status remote_connect(struct remote_connection *connection, natsOptions *options,
                           struct error *error);

/*
 * libnats 3.4's reader uses a subscription without a reference to it, so one may be destroyed only
 * after its connection has been closed, or by this. It waits for the server to answer or be lost.
 */
void remote_unsubscribe(const struct remote_connection *connection, natsSubscription *subscription);

/* Says that `what` is past the NATS server's limit, which it names, and returns false. */
bool remote_too_large(natsConnection *nats, const char *what, struct error *error);

#endif
