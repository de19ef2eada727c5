/*
 * The host's words in the mailbox: the header, the slots and the view heap.
 *
 * These structs are the truth. The mailbox is a copy that any worker may have damaged.
 */
#ifndef MAILBOX_MAILBOX_H
#define MAILBOX_MAILBOX_H

#include "abi/table.h"
#include "daemon/mailbox/segment.h"
#include "manifest/manifest.h"

struct heap_run {
    uint32_t off, bytes;
};

struct slot {
    struct mailbox *mailbox;
    uint32_t index;
    const struct manifest *manifest; /* NULL while it is empty */
    struct table_row row;
    uint32_t control[MESH_LINE / 4]; /* of the control block's first line, the host's words */
    uint32_t run_request;            /* P_RUN_REQ when it was last seen */
    uint32_t input_head;
    struct heap_run reserved; /* during a swap, the view of the image that is not in the slot */
};

struct mailbox {
    struct segment segment;
    mesh_mailbox box;
    uint32_t header[MESH_H_BYTES / 4];
    struct slot slots[MESH_PROG_SLOTS];
};

/* What a table entry says beyond the manifest. */
struct slot_image {
    uint64_t identity;
    uint32_t code_bytes, nodes;
};

bool mailbox_open(struct mailbox *mailbox, enum segment_kind kind, struct error *error);

/* Call it about once a second. */
void mailbox_tick(struct mailbox *mailbox);

/* Rewrites every word of the host's that differs, but for the rings. True if there was any. */
bool mailbox_mend(struct mailbox *mailbox);

/* Whether the header, or this slot's words, need that. It costs far less. */
bool mailbox_needs_mending(const struct slot *slot);

/* Whether a slot and a view are free for it. */
bool mailbox_has_room(const struct mailbox *mailbox, const struct manifest *manifest,
                      struct error *error);

/* There must be room. The slot borrows the manifest. */
struct slot *mailbox_load(struct mailbox *mailbox, const struct manifest *manifest,
                          const struct slot_image *image);

void mailbox_unload(struct slot *slot);

/* For a swap: gives a slot another manifest and row, but keeps its state. */
void mailbox_rewrite(struct slot *slot, const struct manifest *manifest,
                     const struct table_row *row);
void mailbox_raise_epoch(struct mailbox *mailbox);

/* PT_NODES, which counts only those that have a record. */
void mailbox_set_nodes(struct slot *slot, uint32_t nodes);

/* PT_STATE. */
void mailbox_set_state(struct slot *slot, uint32_t state);

#endif
