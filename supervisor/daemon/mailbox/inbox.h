/*
 * Keeps producers out of a slot's inbox while its view changes, and repairs what a death left half
 * done. It owns `slot.care`. All of it is harmless for a slot without an inbox.
 *
 * When a producer dies in a push, we note the head and wait for the other pushes to end. A cell
 * before that head which is still unfilled is a hole, and we move the tail past it when a consumer
 * gets there. When a consumer dies, we free the cells that it took before its replacement runs.
 *
 * The same wait, under PP_IN_HOLD, comes before the view is zeroed, copied or freed. Only persist
 * copies it without a hold, through inbox_copy.
 */
#ifndef MAILBOX_INBOX_H
#define MAILBOX_INBOX_H

#include "daemon/mailbox/mailbox.h"

/* False if it has none. */
bool inbox_find(const struct slot *slot, struct inbox *inbox);

/* Sets or lifts PP_IN_HOLD. True if no producer can be touching the view. Call it at every step. */
bool inbox_hold(struct slot *slot, bool wanted, uint64_t now);

/* For a swap: the inbox of the image that is coming starts out on hold. */
void inbox_hold_next(struct slot *slot);

/* Goes on with any repair. Returns when to call this, and inbox_hold, again. */
uint64_t inbox_repair(struct slot *slot, uint64_t now);

/* Whether a consumer may yet come to a hole, at which inbox_repair is needed. */
bool inbox_has_holes(const struct slot *slot);

/* Makes a plain copy of the view sound, though producers are pushing. No node may be in a task. */
void inbox_copy(const struct slot *slot, uint8_t *view_copy);

/* When a slot's nodes have all ended, perhaps in the middle of a push or a pop. */
void inbox_after_run(struct slot *slot, bool died);

/* Call it each second. It drops damaged records. False if the rings must be cleared. */
bool inbox_audit(struct slot *slot);

/* Only while it is held, and no node runs. It looks again, as the view may be a new one by now. */
bool inbox_clear_if_ruined(struct slot *slot);

#endif
