/*
 * Putting another image in a slot, in such a way that it can be undone:
 *
 *     prepare, then finish         nothing has changed
 *     prepare, make, undo, finish  nor has it now
 *     prepare, make, finish        the slot has the new image
 *
 * If the view is replaced, no node may run during make and undo, and any inbox must be on hold.
 * The old view is kept until finish. An inbox that only one of the images has is shown to
 * producers as on hold until then, since either image may be the one that stays.
 */
#ifndef MAILBOX_SWAP_H
#define MAILBOX_SWAP_H

#include "daemon/mailbox/mailbox.h"

struct swap {
    struct slot *slot;
    bool keeps_view, made;

    /* Of the image that is not in the slot. */
    const struct manifest *manifest;
    struct table_row row;
    uint32_t input_head;

    uint8_t *old_view; /* a copy, if the heap has no room for both */
};

/* The contract's test of whether an upgrade keeps the view. */
bool swap_keeps_view(const struct manifest *old, const struct manifest *next);

/* All that can fail. After a failure there is nothing to finish. */
bool swap_prepare(struct swap *swap, struct slot *slot, const struct manifest *manifest,
                  const struct slot_image *image, struct error *error);

void swap_make(struct swap *swap);
void swap_undo(struct swap *swap);
void swap_finish(struct swap *swap);

#endif
