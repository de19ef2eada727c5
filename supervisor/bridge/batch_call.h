/* One call at a time to the supervisor: a request through libmesh-client, or a job item. */
#ifndef BRIDGE_BATCH_CALL_H
#define BRIDGE_BATCH_CALL_H

#include "proto/link.h"

#include <mesh/client.h>

/* Start from the first two, and a closed link. Each way is opened on first use. */
struct batch_call {
    const char *socket, *program;
    mesh_client *client;
    struct link link;
    bool is_job;
    int limit_ms; /* for the next call, as for mesh_client_limit_tasks */

    /* Once it has ended, and until the next begins or it is closed. */
    mesh_reply reply;
    const uint8_t *payload;
    size_t payload_len;
};

/* Each is false if the call has ended already. */
bool batch_call_request(struct batch_call *call, uint32_t arg, const void *bytes, size_t len);
bool batch_call_job(struct batch_call *call, uint64_t item);

/* Whether it has ended by then. */
bool batch_call_wait(struct batch_call *call, uint64_t deadline);

/* False only if it has certainly started: the program has no call that waits for a node. */
bool batch_call_may_be_queued(const struct batch_call *call);

/* Times it out now, and so learns whether it had started. False if the supervisor does not say. */
bool batch_call_expire(struct batch_call *call);

/* Withdraws a call that has not started. It stays usable. */
void batch_call_close(struct batch_call *call);

#endif
