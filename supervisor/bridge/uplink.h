/* The bridge's one connection to NATS, which is made again whenever it is lost. */
#ifndef BRIDGE_UPLINK_H
#define BRIDGE_UPLINK_H

#include "bridge/bridge.h"
#include "remote/settings.h"

/* A server that is not there yet is no failure, but one that refuses us is. */
bool uplink_open(struct bridge *bridge, const struct remote_settings *settings,
                 struct error *error);

/* libnats keeps to itself why it cannot connect again. This says so, if we are being refused. */
void uplink_probe(const struct bridge *bridge);

/* Waits, briefly, until the server has all that was sent. */
void uplink_flush(const struct bridge *bridge);

#endif
