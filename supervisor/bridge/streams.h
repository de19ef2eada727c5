/*
 * Calls whose callers want each piece as a message. Each has a thread and a client of its own, so
 * that one which waits for its caller holds up no other.
 *
 * NATS drops what a subscriber is too slow for, and does not say when one has gone. So now and then
 * the stream stops at a *checkpoint*, a request that its caller answers when it has read that far.
 */
#ifndef BRIDGE_STREAMS_H
#define BRIDGE_STREAMS_H

#include "bridge/bridge.h"
#include "remote/headers.h"

/* It answers the call, whatever happens, and destroys the message, which must have a reply subject.
 */
void streams_take(const struct bridge *bridge, const char *name, natsMsg *message,
                  const struct remote_params *params);

bool streams_remain(void);

/* Gives those that remain this verdict, and lets none say any more. */
void streams_abandon(const mesh_reply *verdict);

#endif
