/* Follows the supervisor, and has each exported program take calls while it can run them. */
#ifndef BRIDGE_WATCH_H
#define BRIDGE_WATCH_H

#include "bridge/bridge.h"

/* Its thread lasts as long as the process. */
bool watch_start(const struct bridge *bridge, struct error *error);

#endif
