/*
 * Carries one program's calls from NATS to the supervisor, and their verdicts back.
 *
 * Calls go to the *shared* client, and a thread that polls it answers them. That takes two more
 * wake-ups than a quick call itself. So while calls are quick and come one at a time, libnats's
 * thread makes them on the *lone* client, which is never polled, and answers them itself.
 */
#ifndef BRIDGE_FORWARDER_H
#define BRIDGE_FORWARDER_H

#include "bridge/bridge.h"

#include <mesh/client.h>
#include <pthread.h>

struct open_call {
    const mesh_client *client; /* NULL if this place is free */
    uint64_t id, taken_at;
    char *reply_to; /* NULL if the caller wants no answer */
};

/* Start from the first three. */
struct forwarder {
    const struct bridge *bridge;
    const char *name;

    pthread_mutex_t lock;
    mesh_client *shared, *lone; /* each is opened on first use */
    int shared_fd;
    bool was_quick; /* the last call to end */
    size_t open_count;
    struct open_call open[MESH_CLIENT_MAX_CALLS];
};

/* Answers it, now or later, and keeps no pointer into it. `is_last` if no other is waiting. */
void forwarder_take(struct forwarder *forwarder, natsMsg *message, bool is_last);

bool forwarder_is_idle(struct forwarder *forwarder);

/* Answers every open call as disconnected. The forwarder is then locked for good. */
void forwarder_abandon(struct forwarder *forwarder);

#endif
