#include "daemon/mailbox/swap.h"

#include "daemon/mailbox/heap.h"
#include "daemon/mailbox/inbox.h"
#include "daemon/mailbox/links.h"
#include "daemon/mailbox/slot.h"

#include <stdlib.h>
#include <string.h>

bool swap_keeps_view(const struct manifest *old, const struct manifest *next)
{
    return old->view_abi == next->view_abi && old->view_bytes == next->view_bytes &&
           memcmp(&old->inbox, &next->inbox, sizeof old->inbox) == 0;
}

/* Beside the old view if it can be, and otherwise over it. */
static bool place_view(struct swap *swap, struct error *error)
{
    struct slot *slot = swap->slot;
    uint32_t bytes = swap->manifest->view_bytes;
    struct heap_run place;

    if (!heap_find(slot->mailbox, NULL, bytes, &place, error) &&
        !heap_find(slot->mailbox, slot, bytes, &place, error))
        return false;
    if (heap_overlap(place, heap_run_of(&slot->row)) &&
        !(swap->old_view = malloc(slot->manifest->view_bytes)))
        return error_set(error, "out of memory");
    slot->reserved = place;
    swap->row.entry[WORD(MESH_PT_VIEW_OFF)] = place.off;
    return true;
}

bool swap_prepare(struct swap *swap, struct slot *slot, const struct manifest *manifest,
                  const struct slot_image *image, struct error *error)
{
    *swap = (struct swap){.slot = slot,
                          .keeps_view = swap_keeps_view(slot->manifest, manifest),
                          .manifest = manifest};
    mailbox_fill_row(&swap->row, manifest, image);
    swap->row.entry[WORD(MESH_PT_VIEW_OFF)] = slot->row.entry[WORD(MESH_PT_VIEW_OFF)];
    swap->row.entry[WORD(MESH_PT_LOADS)] = slot->row.entry[WORD(MESH_PT_LOADS)] + 1;
    if (!links_check(slot->mailbox, manifest, error) ||
        (!swap->keeps_view && !place_view(swap, error)))
        return false;
    slot->other_manifest = manifest;
    return true;
}

static void exchange(struct swap *swap)
{
    struct slot *slot = swap->slot;
    const struct manifest *manifest = slot->manifest;
    const struct table_row row = slot->row;
    uint32_t input_head = slot->input_head;

    slot->other_manifest = manifest;
    mailbox_rewrite(slot, swap->manifest, &swap->row);
    if (!swap->keeps_view) {
        slot->reserved = heap_run_of(&row);
        slot_set_input_head(slot, swap->input_head);
    } else if (memcmp(&manifest->input, &slot->manifest->input, sizeof manifest->input) != 0) {
        slot_adopt_input(slot);
    }
    swap->manifest = manifest;
    swap->row = row;
    swap->input_head = input_head;
    swap->made = !swap->made;
}

/* The swap may be undone, so until it is finished producers must find an inbox, and keep out. */
static void hold_producers(struct swap *swap)
{
    struct slot *slot = swap->slot;
    uint32_t old_capacity = slot->manifest->inbox.capacity;

    if (swap->manifest->inbox.capacity > 0) {
        inbox_hold_next(slot);
    } else if (old_capacity > 0) {
        /* With no record size, so that the new image's own pushes and pops still fail. */
        swap->row.pipe[WORD(MESH_PP_IN_CAP)] = old_capacity;
        slot->inbox_is_leaving = true;
    }
}

static void drop_inbox(struct slot *slot)
{
    struct table_row row = slot->row;

    row.pipe[WORD(MESH_PP_IN_CAP)] = 0;
    slot->inbox_is_leaving = false;
    mailbox_rewrite(slot, slot->manifest, &row);
}

void swap_make(struct swap *swap)
{
    struct slot *slot = swap->slot;

    if (swap->old_view)
        memcpy(swap->old_view, slot_view(slot).base, slot->manifest->view_bytes);
    if (!swap->keeps_view) {
        segment_zero(slot->segment, slot->reserved.off, slot->reserved.bytes);
        hold_producers(swap);
    }
    exchange(swap);
}

void swap_undo(struct swap *swap)
{
    struct slot *slot = swap->slot;

    if (swap->old_view)
        memcpy(slot_box(slot).base + slot->reserved.off, swap->old_view, slot->reserved.bytes);
    slot->inbox_is_leaving = false;
    exchange(swap);
}

void swap_finish(struct swap *swap)
{
    struct slot *slot = swap->slot;

    /* This only gives memory back: whoever gets these pages next zeroes them. */
    if (!heap_overlap(slot->reserved, heap_run_of(&slot->row)))
        segment_zero(slot->segment, slot->reserved.off, slot->reserved.bytes);
    if (slot->inbox_is_leaving)
        drop_inbox(slot);
    if (swap->made)
        mailbox_raise(slot->mailbox, MESH_H_EPOCH);
    slot->other_manifest = NULL;
    slot->reserved = (struct heap_run){0};
    free(swap->old_view);
    *swap = (struct swap){0};
}
