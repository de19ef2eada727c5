/*
 * The epoch wait: for every push that may have begun before now to end. It never blocks; its owner
 * polls it. It looks only at the slots that matter, so a paused producer holds up nothing else.
 */
#ifndef MAILBOX_LANDING_H
#define MAILBOX_LANDING_H

#include "daemon/mailbox/mailbox.h"

/* `slots` has a bit for each whose pushes are to be waited for. */
void landing_begin(struct landing *landing, struct mailbox *mailbox, uint32_t slots);

/* True once they have all ended. */
bool landing_poll(struct landing *landing, struct mailbox *mailbox, uint64_t now);

/* When to poll next. */
uint64_t landing_due(const struct landing *landing, uint64_t now);

/* Call it about once a second. It marks as stuck each slot that has held it up for too long. */
void landing_tick(struct landing *landing, struct mailbox *mailbox);

/* When a slot's last node has ended. Returns whether any of them was in a push. */
bool landing_ground(struct slot *slot);

#endif
