/*
 * Runs a batch's items on this machine, one at a time: claims each from its batch, calls the
 * program, and reports the verdict. A runner belongs to one thread, and owns its client.
 */
#ifndef BRIDGE_BATCH_RUNNER_H
#define BRIDGE_BATCH_RUNNER_H

#include "bridge/bridge.h"

/* Start from the first two. */
struct batch_runner {
    const struct bridge *bridge;
    const char *program;
    mesh_client *client; /* opened on first use */

    natsMsg *item; /* the caller's */
    const char *reply_to;
    uint64_t call_id, deadline;
    bool is_late, was_given_back;

    uint64_t silent_batch, silent_until; /* the last batch to ignore a claim, as a hash */
};

/* False if the item is done with already. */
bool batch_runner_begin(struct batch_runner *runner, natsMsg *item);

/* Waits a moment, and says whether it is done with. If `is_down`, it goes back. */
bool batch_runner_await(struct batch_runner *runner, bool is_down);

/* After either: waits until the node is free for another item. */
void batch_runner_recover(struct batch_runner *runner);

/* Until the next item. This withdraws a call that has not started. */
void batch_runner_disconnect(struct batch_runner *runner);

#endif
