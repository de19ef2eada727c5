/* A lane's hand, which sees out one item at a time: its claim, its call and its verdict. */
#ifndef BRIDGE_BATCH_ITEM_H
#define BRIDGE_BATCH_ITEM_H

#include "bridge/batch_call.h"
#include "bridge/bridge.h"

struct batch_hand {
    const struct bridge *bridge;
    struct batch_call call;

    natsMsg *item; /* the caller's */
    const char *reply_to;
    uint64_t deadline;
    bool is_late, was_given_back;

    uint64_t silent_batch, silent_until; /* the hash of the last that did not answer a claim */
};

void batch_hand_init(struct batch_hand *hand, const struct bridge *bridge, const char *program);

/* False if the item is done with already. */
bool batch_hand_begin(struct batch_hand *hand, natsMsg *item);

/* Waits a moment, and says whether it is done with. If `is_down`, it goes back. */
bool batch_hand_await(struct batch_hand *hand, bool is_down);

/* After either: waits until the node is fit for another. */
void batch_hand_recover(struct batch_hand *hand);

/* Gives up its connections to the supervisor, until the next item. */
void batch_hand_rest(struct batch_hand *hand);

#endif
