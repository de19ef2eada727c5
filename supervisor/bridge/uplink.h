/* The bridge's connections to NATS, which are made again whenever they are lost. */
#ifndef BRIDGE_UPLINK_H
#define BRIDGE_UPLINK_H

#include "bridge/bridge.h"

/* Waits for a server that is not there yet, but fails at one that refuses us. */
bool uplink_open(struct bridge *bridge, const struct remote_settings *settings,
                 struct error *error);

/* Waits, briefly, until the server has all that was sent. */
void uplink_flush(const struct bridge *bridge);

#endif
