/*
 * Hangs up on a NATS server that has stalled, which libnats then takes for a lost connection.
 *
 * libnats 3.4 can wait for ever while it holds a connection's lock: in a write, in the TLS
 * handshake, and for the answer to its CONNECT. Its pings need that lock, so they notice nothing.
 * Its write deadline covers only the first of those, and would also end a write that is slow but
 * moving. So a thread of ours asks the kernel how each of libnats's sockets is doing.
 */
#ifndef REMOTE_WATCHDOG_H
#define REMOTE_WATCHDOG_H

#include "base/error.h"

#include <nats/nats.h>

enum {
    /* For which a socket may send nothing while it is signing in, or has bytes to send. */
    WATCHDOG_STALL_MS = 3000
};

/* It may be repeated, from one thread. The watchdog lasts as long as the process. */
bool watchdog_start(struct error *error);

/* After each sign-in. From then on the connection's socket may be idle. */
void watchdog_note_sign_in(natsConnection *nats);

/* How many times it has hung up, to tell a failure that it caused from a refusal. */
unsigned watchdog_hang_ups(void);

#endif
