/* Takes programs' calls from NATS, and answers them. An export is an index in `exports`. */
#ifndef BRIDGE_CALLS_H
#define BRIDGE_CALLS_H

#include "bridge/bridge.h"

void calls_init(const struct bridge *bridge);

/* Either may be repeated. Calls that were on their way before a withdrawal are still answered. */
void calls_offer(size_t export);
void calls_withdraw(size_t export, const char *state);

/* Withdraws every program, for good. */
void calls_close(void);

/* After that: whether any call has yet to be answered, and giving up those that have. */
bool calls_remain(void);
void calls_abandon(void);

#endif
