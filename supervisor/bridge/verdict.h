/* Sends a verdict to whoever asked: a remote caller, or a batch. */
#ifndef BRIDGE_VERDICT_H
#define BRIDGE_VERDICT_H

#include "bridge/bridge.h"

#include <mesh/client.h>

/* A job's payload follows its data. If the server would refuse it all, the verdict is too_large. */
natsStatus verdict_send(const struct bridge *bridge, const char *to, const mesh_reply *reply,
                        size_t payload_len);

#endif
