/*
 * Which exported programs take the items of batches, and how many at once. An export is an index
 * into the bridge's list.
 *
 * A program has a thread for each node, which pulls an item (batch_queue.h), runs it
 * (batch_runner.h), and only then pulls the next. This module owns those threads.
 */
#ifndef BRIDGE_BATCH_H
#define BRIDGE_BATCH_H

#include "bridge/bridge.h"
#include "proto/link.h"

void batch_init(const struct bridge *bridge);

/* Either may be repeated, from one thread. `program` is NULL if nothing is known of it. */
void batch_offer(size_t export, const Meshpb__Program *program);
void batch_withdraw(size_t export, const Meshpb__Program *program);

/* Withdraws every program, for good. */
void batch_close(void);

/* After that: whether any item has yet to get its verdict. */
bool batch_remains(void);

#endif
