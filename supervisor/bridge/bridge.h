/*
 * What the parts of meshvisor-nats share. Only its connections change once they have started. To
 * the supervisor, the bridge is one more user of libmesh-client, and an administrator.
 *
 * uplink.h keeps the connections to NATS. watch.h follows the supervisor, and decides which
 * programs take calls; calls.h subscribes for those, carries their calls and answers them, or has
 * streams.h do so. An administrator's verdicts hold a worker's last output, which remote/headers.c
 * cuts off.
 */
#ifndef BRIDGE_BRIDGE_H
#define BRIDGE_BRIDGE_H

#include "remote/connect.h"

#include <mesh/abi/base.h>

struct bridge {
    struct remote_connection main;
    struct remote_connection claims; /* whose answers must not wait behind large messages */
    const char *socket;              /* the supervisor's, or NULL for the usual search */
    const char *prefix;              /* of every subject */
    const char *exports[MESH_PROG_SLOTS];
    size_t export_count;
};

bool bridge_exports(const struct bridge *bridge, const char *name);

/* It never waits. Until it has been true once, there is no connection to use. */
bool bridge_is_connected(const struct bridge *bridge);

/*
 * Whether a subject that someone else chose is safe. For a space, a wildcard, or a line past its
 * max_control_line, the server may hang up, and libnats then closes the connection for good.
 */
bool bridge_can_publish_to(const char *subject);

struct verdict_counts {
    size_t payload_len; /* a job's, which follows its data */
    uint64_t pieces;    /* of a stream, that came before */
};

/* If the server would refuse it all, the verdict is too_large. */
natsStatus bridge_send_verdict(const struct bridge *bridge, const char *to, const mesh_reply *reply,
                               struct verdict_counts counts);

/* Nobody joins it. False with errno. */
bool bridge_start_thread(void *(*run)(void *), void *argument);

/* One line on standard error, from any thread. */
void bridge_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
