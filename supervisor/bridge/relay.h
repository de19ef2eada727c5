/*
 * Relays the rounds of this machine's lockstep program, if that is exported.
 *
 * Three threads share it. libnats's takes the others' rounds into the exchange page, one sends ours
 * as soon as they are published, and one talks to the supervisor, which is not on a round's path.
 *
 * It keeps nothing that it cannot learn again: the supervisor holds the member's life and epoch
 * (daemon/program/group.h), and each message has its sender's whole state (proto/group.proto).
 */
#ifndef BRIDGE_RELAY_H
#define BRIDGE_RELAY_H

#include "bridge/bridge.h"

/* The connection must not echo. The threads last as long as the process. */
bool relay_start(const struct bridge *bridge, struct error *error);

#endif
