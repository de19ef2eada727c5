/* Sends a verdict to whoever asked: a remote caller, or a batch. */
#ifndef BRIDGE_VERDICT_H
#define BRIDGE_VERDICT_H

#include "bridge/bridge.h"

#include <mesh/client.h>

/* Only a job has a payload. If the server would not take it all, the verdict becomes too_large. */
natsStatus verdict_send(const struct bridge *bridge, const char *to, const mesh_reply *reply,
                        const uint8_t *payload, size_t payload_len);

#endif
