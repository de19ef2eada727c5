/*
 * Waits for the pushes that have already begun to end, before an inbox is repaired or its view is
 * changed. It is polled, and looks only at that inbox's producers, so others cannot hold it up.
 */
#ifndef MAILBOX_PUSH_WAIT_H
#define MAILBOX_PUSH_WAIT_H

#include "daemon/mailbox/mailbox.h"

/* `slots` has a bit for each whose pushes are to be waited for. */
void push_wait_begin(struct push_wait *wait, struct mailbox *mailbox, uint32_t slots);

/* True once they have all ended. */
bool push_wait_poll(struct push_wait *wait, struct mailbox *mailbox, uint64_t now);

/* When to poll next. */
uint64_t push_wait_due(const struct push_wait *wait, uint64_t now);

/* Call it about once a second. It marks as stuck each slot that has held it up for too long. */
void push_wait_tick(struct push_wait *wait, struct mailbox *mailbox);

#endif
