/*
 * The mailbox's header and slots. mailbox.c loads, unloads and repairs them, and owns these structs
 * but for the parts that name another file. They are the truth: the shared memory is a copy that
 * any worker may have damaged.
 *
 * A sandboxed program has a mailbox of its own, with the header and its one slot at the usual
 * offsets. It still takes that slot and its view's run in the shared one, where both look empty, so
 * that an upgrade can move it either way and cannot fail for want of room.
 */
#ifndef MAILBOX_MAILBOX_H
#define MAILBOX_MAILBOX_H

#include "abi/pipes.h"
#include "abi/table.h"
#include "daemon/mailbox/segment.h"
#include "manifest/manifest.h"

struct heap_run {
    uint32_t off, bytes;
};

/* A process is killed if the supervisor has to wait longer than this for one of its pushes. */
enum {
    PUSH_WAIT_PATIENCE_SECONDS = 5
};

/* inbox.c's, as is the next. */
struct push_wait {
    uint32_t awaited[2]; /* by parity, the slots whose flight word has not yet been seen at 0 */
    uint32_t bumps;
    uint8_t ticks[MESH_PROG_SLOTS]; /* for which each has held it up */
    uint64_t began;
};

struct inbox_care {
    bool held, needs_repair, is_waiting, has_holes;
    struct push_wait push_wait;
    uint32_t noted_head, holes_end, fills_seen;
    struct ring_finding {
        enum ring_health health;
        uint32_t tail, audits;
    } findings[INBOX_RINGS];
    uint64_t skipped; /* pushes that their producer did not live to finish */
    uint64_t dropped; /* records that a consumer died taking, or that were damaged */
};

struct slot {
    struct mailbox *mailbox;
    uint32_t index;
    const struct manifest *manifest; /* NULL while it is empty */
    struct table_row row;
    const struct segment *segment; /* that has its words: the shared mailbox, or its own */
    uint32_t vacant_gen;           /* in the second case, PT_GEN of its empty row in the first */

    /* slot.c's. */
    uint32_t control[MESH_LINE / 4]; /* of the control block's first line, the host's words */
    uint32_t run_request;            /* P_RUN_REQ when it was last seen */
    uint32_t input_head, fills;      /* the second counts calls of slot_fill_view */
    bool runs_code, stuck_in_push;

    /* swap.c's, during a swap: of the image that is not in the slot. */
    const struct manifest *other_manifest;
    struct heap_run reserved;
    bool inbox_is_leaving; /* only that image has one, and producers still see it, on hold */

    struct inbox_care care;
};

struct mailbox {
    struct segment segment;
    mesh_mailbox box;
    uint32_t header[MESH_H_BYTES / 4];
    struct slot slots[MESH_PROG_SLOTS];
    uint32_t need_step; /* a bit for each slot */
    uint64_t last_bump; /* inbox.c's: when H_PIPE_EPOCH last rose */
};

/* What a table entry says beyond the manifest. */
struct slot_image {
    uint64_t identity;
    uint32_t code_bytes, nodes;
};

/* The whole of the mailbox that a slot is in. */
static inline mesh_mailbox slot_box(const struct slot *slot)
{
    return (mesh_mailbox){slot->segment->base};
}

static inline bool slot_is_apart(const struct slot *slot)
{
    return slot->segment != &slot->mailbox->segment;
}

bool mailbox_open(struct mailbox *mailbox, enum segment_kind kind, struct error *error);

/* Before any load, for one of several machines. */
void mailbox_set_rank(struct mailbox *mailbox, uint32_t rank, uint32_t size);

/* When one slot makes work for others, as a producer's death does, their programs need a step. */
void mailbox_ask_for_steps(struct mailbox *mailbox, uint32_t slots);
bool mailbox_take_step_request(struct mailbox *mailbox, size_t index);

/* Rewrites every word of the host's that differs, but for the rings. True if there was any. */
bool mailbox_mend(struct mailbox *mailbox);

/* Whether the header, or this slot's words, need that. It costs far less. */
bool mailbox_needs_mending(const struct slot *slot);

/* Whether a slot and a view are free for it, and its pipes agree with the others'. */
bool mailbox_has_room(const struct mailbox *mailbox, const struct manifest *manifest,
                      struct error *error);

/* A manifest as a row. It keeps PT_GEN, and leaves at 0 what depends on other slots. */
void mailbox_fill_row(struct table_row *row, const struct manifest *manifest,
                      const struct slot_image *image);

/* There must be room. The slot borrows the manifest, and `own`: its own mailbox, or NULL. */
struct slot *mailbox_load(struct mailbox *mailbox, const struct manifest *manifest,
                          const struct slot_image *image, const struct segment *own);

/* Moves all of a slot to `own`, or to the shared mailbox if that is NULL. No node may be running.
 */
void mailbox_move(struct slot *slot, const struct segment *own);

/* For a program's own mailbox, whose workers read the header before the slot is there. */
void mailbox_write_header(const struct mailbox *mailbox, const struct segment *segment);

void mailbox_unload(struct slot *slot);

/* For a swap: gives a slot another manifest and row, but keeps its state. */
void mailbox_rewrite(struct slot *slot, const struct manifest *manifest,
                     const struct table_row *row);

/* These two are for words of the header. */
void mailbox_set(struct mailbox *mailbox, size_t off, uint32_t value);
void mailbox_raise(struct mailbox *mailbox, size_t off);

/* These set PT_NODES, which counts only nodes that have a record, PP_IN_HOLD and PT_STATE. */
void mailbox_set_nodes(struct slot *slot, uint32_t nodes);
void mailbox_set_hold(struct slot *slot, bool held);
void mailbox_set_state(struct slot *slot, uint32_t state);

#endif
