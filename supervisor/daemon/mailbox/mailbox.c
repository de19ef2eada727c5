#include "daemon/mailbox/mailbox.h"

#include "base/array.h"
#include "base/cpus.h"
#include "daemon/mailbox/heap.h"
#include "daemon/mailbox/links.h"
#include "daemon/mailbox/slot.h"

#include <mesh/abi/backend.h>
#include <mesh/abi/trace.h>
#include <mesh/abi/view_heap.h>
#include <string.h>

void mailbox_set(struct mailbox *mailbox, size_t off, uint32_t value)
{
    mesh_mailbox_publish(mailbox->box, off, mailbox->header[WORD(off)] = value);
    for (struct slot *slot = mailbox->slots; slot < mailbox->slots + MESH_PROG_SLOTS; slot++)
        if (slot_is_apart(slot))
            mesh_mailbox_publish(slot_box(slot), off, value);
}

void mailbox_raise(struct mailbox *mailbox, size_t off)
{
    mailbox_set(mailbox, off, mailbox->header[WORD(off)] + 1);
}

void mailbox_write_header(const struct mailbox *mailbox, const struct segment *segment)
{
    for (size_t off = 0; off < MESH_H_BYTES; off += 4)
        mesh_mailbox_publish((mesh_mailbox){segment->base}, off, mailbox->header[WORD(off)]);
}

bool mailbox_open(struct mailbox *mailbox, enum segment_kind kind, struct error *error)
{
    uint32_t *header = mailbox->header;

    memset(mailbox, 0, sizeof *mailbox);
    if (!segment_open(&mailbox->segment, kind, "meshvisor-mailbox", MESH_MAILBOX_BYTES,
                      MESH_MAILBOX_BYTES, error))
        return false;
    mailbox->box.base = mailbox->segment.base;
    for (uint32_t i = 0; i < MESH_PROG_SLOTS; i++) {
        mailbox->slots[i].mailbox = mailbox;
        mailbox->slots[i].index = i;
        mailbox->slots[i].segment = &mailbox->segment;
    }

    header[WORD(MESH_H_MAGIC)] = MESH_MAGIC;
    header[WORD(MESH_H_VERSION)] = MESH_VERSION;
    header[WORD(MESH_H_PEER)] = MESH_PEER_NONE;
    header[WORD(MESH_H_SYSTEMS)] = 1;
    header[WORD(MESH_H_SMS)] = header[WORD(MESH_H_SMS_TOTAL)] = cpus_allowed();
    header[WORD(MESH_H_BACKEND)] = mesh_backend_word(MESH_BACKEND_WASM, 0);
    mailbox_write_header(mailbox, &mailbox->segment);
    return true;
}

void mailbox_set_rank(struct mailbox *mailbox, uint32_t rank, uint32_t size)
{
    mailbox_set(mailbox, MESH_H_PEER, rank);
    mailbox_set(mailbox, MESH_H_SYSTEMS, size);
    mailbox_set(mailbox, MESH_H_GROUP_RANK, rank);
    mailbox_set(mailbox, MESH_H_GROUP_N, size);
}

void mailbox_ask_for_steps(struct mailbox *mailbox, uint32_t slots)
{
    mailbox->need_step |= slots;
}

bool mailbox_take_step_request(struct mailbox *mailbox, size_t index)
{
    bool asked = mailbox->need_step >> index & 1;

    mailbox->need_step &= ~(1U << index);
    return asked;
}

static void write_row(struct slot *slot)
{
    mesh_table_write(slot_box(slot), slot->index, &slot->row);
    mailbox_raise(slot->mailbox, MESH_H_PROG_SEQ);
}

static bool header_intact(const struct mailbox *mailbox, const struct segment *segment)
{
    return memcmp(segment->base, mailbox->header, MESH_H_BYTES) == 0;
}

static bool row_intact(const struct slot *slot)
{
    return mesh_table_matches(slot_box(slot), slot->index, &slot->row);
}

bool mailbox_needs_mending(const struct slot *slot)
{
    return !header_intact(slot->mailbox, slot->segment) || !row_intact(slot) || !slot_intact(slot);
}

static void zero_between(const struct mailbox *mailbox, size_t start, size_t end)
{
    segment_zero(&mailbox->segment, start, end - start);
}

static bool mend_header(const struct mailbox *mailbox, const struct segment *segment)
{
    bool damaged = !header_intact(mailbox, segment);

    if (damaged)
        mailbox_write_header(mailbox, segment);
    return damaged;
}

static bool mend_slot(struct slot *slot)
{
    bool damaged = !row_intact(slot);

    if (damaged)
        write_row(slot);
    return slot_mend(slot) || damaged;
}

/* Of a slot that is apart: the empty row that other programs see. */
static bool mend_vacancy(struct slot *slot)
{
    struct table_row row = {.entry[WORD(MESH_PT_GEN)] = slot->vacant_gen};

    if (mesh_table_matches(slot->mailbox->box, slot->index, &row))
        return false;
    mesh_table_write(slot->mailbox->box, slot->index, &row);
    slot->vacant_gen = row.entry[WORD(MESH_PT_GEN)];
    return true;
}

bool mailbox_mend(struct mailbox *mailbox)
{
    bool damaged = mend_header(mailbox, &mailbox->segment), damaged_apart = false;

    for (struct slot *slot = mailbox->slots; slot < mailbox->slots + MESH_PROG_SLOTS; slot++) {
        if (slot_is_apart(slot)) {
            damaged_apart |= mend_header(mailbox, slot->segment);
            damaged_apart |= mend_slot(slot);
            damaged |= mend_vacancy(slot);
        } else {
            damaged |= mend_slot(slot);
        }
    }
    /* These should be zero, and are too large to check each time. */
    if (damaged) {
        zero_between(mailbox, MESH_H_BYTES, MESH_PROG_TABLE);
        zero_between(mailbox, MESH_EX_BASE + (links_lockstep(mailbox, NULL) ? MESH_EX_BYTES : 0),
                     MESH_PROG_EXT);
        zero_between(mailbox, mesh_prog_ext(MESH_PROG_SLOTS), MESH_PIPE_TABLE);
        zero_between(mailbox, mesh_pipe_entry(MESH_PROG_SLOTS), MESH_VIEW_HEAP);
    }
    return damaged || damaged_apart;
}

static uint32_t lowest_free_slot(const struct mailbox *mailbox)
{
    uint32_t index = 0;

    while (index < MESH_PROG_SLOTS && mailbox->slots[index].manifest)
        index++;
    return index;
}

bool mailbox_has_room(const struct mailbox *mailbox, const struct manifest *manifest,
                      struct error *error)
{
    struct heap_run place;

    if (lowest_free_slot(mailbox) == MESH_PROG_SLOTS)
        return error_set(error,
                         "all %d slots are taken, which is the limit; unload a program first",
                         MESH_PROG_SLOTS);
    return heap_find(mailbox, NULL, manifest->view_bytes, &place, error) &&
           links_check(mailbox, manifest, error);
}

static void row_set_nodes(struct table_row *row, uint32_t nodes)
{
    row->entry[WORD(MESH_PT_NODES)] = nodes < MESH_PROG_MAX_NODES ? nodes : MESH_PROG_MAX_NODES;
}

/* The rest of the field is zero already. */
static void put_name(uint32_t *words, const char *name)
{
    memcpy(words, name, strlen(name) + 1);
}

static void fill_ext(uint32_t *ext, const struct manifest *manifest)
{
    for (size_t i = 0; i < MESH_COUNTERS; i++)
        put_name(&ext[WORD(MESH_PX_COUNTER_NAMES + MESH_NAME_BYTES * i)], manifest->counters[i]);
    for (size_t i = 0; i < manifest->field_count; i++) {
        uint32_t *record = &ext[WORD(MESH_PX_FIELDS + MESH_FIELD_BYTES * i)];

        put_name(&record[WORD(MESH_FD_NAME)], manifest->fields[i].name);
        record[WORD(MESH_FD_TYPE)] = manifest->fields[i].type;
        record[WORD(MESH_FD_OFF)] = manifest->fields[i].off;
    }
}

/* FNV-1a, 32 bits. */
static uint32_t type_word(const char *name)
{
    uint32_t hash = 0x811c9dc5;

    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * 0x01000193;
    return hash;
}

static void fill_pipe(uint32_t *pipe, const struct manifest_inbox *inbox)
{
    if (inbox->capacity == 0)
        return;
    pipe[WORD(MESH_PP_IN_OFF)] = inbox->region.off;
    pipe[WORD(MESH_PP_IN_CAP)] = inbox->capacity;
    pipe[WORD(MESH_PP_IN_REC)] = inbox->record_bytes;
    pipe[WORD(MESH_PP_IN_TYPE)] = type_word(inbox->type);
    put_name(&pipe[WORD(MESH_PP_TYPE_NAME)], inbox->type);
}

void mailbox_fill_row(struct table_row *row, const struct manifest *manifest,
                      const struct slot_image *image)
{
    uint32_t gen = row->entry[WORD(MESH_PT_GEN)];
    uint32_t flags =
        (manifest->batch ? MESH_FL_BATCH : 0) | (manifest->autostart ? MESH_FL_AUTOSTART : 0);

    *row = (struct table_row){
        .entry[WORD(MESH_PT_STATE)] = MESH_ST_LOADED,
        .entry[WORD(MESH_PT_GEN)] = gen,
        .entry[WORD(MESH_PT_VIEW_BYTES)] = manifest->view_bytes,
        .entry[WORD(MESH_PT_SNAP_BYTES)] = manifest->snap_bytes,
        .entry[WORD(MESH_PT_WARPS)] = manifest->warps,
        .entry[WORD(MESH_PT_POLICY)] = manifest->policy,
        .entry[WORD(MESH_PT_HZ)] = manifest->hz,
        .entry[WORD(MESH_PT_FANOUT)] = manifest->fanout,
        .entry[WORD(MESH_PT_PEER)] = manifest->peer,
        .entry[WORD(MESH_PT_INPUT_OFF)] = manifest->input.off,
        .entry[WORD(MESH_PT_INPUT_LEN)] = manifest->input.len,
        .entry[WORD(MESH_PT_REQ_OFF)] = manifest->request.off,
        .entry[WORD(MESH_PT_REQ_MAX)] = manifest->request.len,
        .entry[WORD(MESH_PT_RESP_OFF)] = manifest->response.off,
        .entry[WORD(MESH_PT_RESP_MAX)] = manifest->response.len,
        .entry[WORD(MESH_PT_PTX_HASH)] = (uint32_t)image->identity,
        .entry[WORD(MESH_PT_PTX_HASH) + 1] = (uint32_t)(image->identity >> 32),
        .entry[WORD(MESH_PT_CODE_BYTES)] = image->code_bytes,
        .entry[WORD(MESH_PT_VIEW_ABI)] = manifest->view_abi,
        .entry[WORD(MESH_PT_FLAGS)] = flags,
        .entry[WORD(MESH_PT_ARG_MODE)] = manifest->arg_mode,
        .entry[WORD(MESH_PT_ARG_OFF)] = manifest->arg_off,
        .entry[WORD(MESH_PT_RT_ABI)] = MESH_RT_ABI,
        .entry[WORD(MESH_PT_LOADS)] = 1,

        .ext[WORD(MESH_PX_FIELD_COUNT)] = manifest->field_count,
        .ext[WORD(MESH_PX_PLACE_CAP)] = manifest->place,
        .ext[WORD(MESH_PX_PER_SM)] = 1,
        .ext[WORD(MESH_PX_PARAM)] = manifest->param,
        .ext[WORD(MESH_PX_EXEC)] = MESH_BACKEND_NATIVE,
        .ext[WORD(MESH_PX_SHARED)] = manifest->shared_bytes,
        .ext[WORD(MESH_PX_SCRATCH_BYTES)] = manifest->scratch_bytes,
    };
    put_name(&row->entry[WORD(MESH_PT_NAME)], manifest->name);
    row_set_nodes(row, image->nodes);
    fill_ext(row->ext, manifest);
    fill_pipe(row->pipe, &manifest->inbox);
}

/* Updates our copy of a loaded slot's row, and returns whether that changed. */
static bool update_links(struct slot *slot, bool with_reads)
{
    const struct table_row before = slot->row;
    struct link_masks masks = links_masks(slot);

    if (with_reads)
        slot->row.entry[WORD(MESH_PT_READS_MASK)] = masks.reads;
    slot->row.pipe[WORD(MESH_PP_FEEDS_MASK)] = masks.feeds;
    slot->row.pipe[WORD(MESH_PP_FED_MASK)] = masks.fed;
    return memcmp(&before, &slot->row, sizeof before) != 0;
}

/* Others first: a program that finds the new one must already be allowed to read or feed it. */
static void publish_with_links(struct slot *newcomer)
{
    struct slot *slots = newcomer->mailbox->slots;

    for (struct slot *slot = slots; slot < slots + MESH_PROG_SLOTS; slot++)
        if (slot->manifest && update_links(slot, true) && slot != newcomer)
            write_row(slot);
    write_row(newcomer);
}

/* Leaves an empty row behind. PT_GEN goes on rising in both, so that no reader misses a change. */
static void change_segment(struct slot *slot, const struct segment *segment)
{
    uint32_t *gen = &slot->row.entry[WORD(MESH_PT_GEN)];
    struct table_row vacant = {.entry[WORD(MESH_PT_GEN)] = *gen};

    mesh_table_write(slot_box(slot), slot->index, &vacant);
    *gen = vacant.entry[WORD(MESH_PT_GEN)];
    if (!slot_is_apart(slot))
        slot->vacant_gen = *gen;
    slot->segment = segment;
    if (slot_is_apart(slot))
        mailbox_write_header(slot->mailbox, segment);
}

void mailbox_move(struct slot *slot, const struct segment *own)
{
    const struct segment *from = slot->segment, *to = own ? own : &slot->mailbox->segment;
    const struct heap_run parts[] = {
        {(uint32_t)mesh_prog_ctl(slot->index), MESH_PROG_CTL_BYTES},
        {(uint32_t)mesh_node_rec(slot->index, 0), MESH_PROG_NODES_BYTES},
        {(uint32_t)mesh_trace_rec(slot->index, 0), MESH_TRACE_BYTES * MESH_TRACE_PER_PROG},
        heap_run_of(&slot->row),
        slot->reserved,
    };

    if (from == to)
        return;
    change_segment(slot, to);
    /* All are copied before any is zeroed, since the last two may overlap. */
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        memcpy(to->base + parts[i].off, from->base + parts[i].off, parts[i].bytes);
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        segment_zero(from, parts[i].off, parts[i].bytes);
    slot_forget_run_request(slot);
    slot_mend(slot);
    write_row(slot);
}

struct slot *mailbox_load(struct mailbox *mailbox, const struct manifest *manifest,
                          const struct slot_image *image, const struct segment *own)
{
    struct slot *slot = &mailbox->slots[lowest_free_slot(mailbox)];
    struct heap_run place = {0};

    heap_find(mailbox, NULL, manifest->view_bytes, &place, NULL);
    if (own)
        change_segment(slot, own);
    slot->manifest = manifest;
    mailbox_fill_row(&slot->row, manifest, image);
    slot->row.entry[WORD(MESH_PT_VIEW_OFF)] = place.off;
    slot->care = (struct inbox_care){0};
    slot_clear(slot);
    publish_with_links(slot);
    mailbox_raise(mailbox, MESH_H_EPOCH);
    return slot;
}

void mailbox_rewrite(struct slot *slot, const struct manifest *manifest,
                     const struct table_row *row)
{
    uint32_t *entry = slot->row.entry;
    uint32_t gen = entry[WORD(MESH_PT_GEN)], state = entry[WORD(MESH_PT_STATE)];

    slot->manifest = manifest;
    slot->row = *row;
    entry[WORD(MESH_PT_GEN)] = gen;
    entry[WORD(MESH_PT_STATE)] = state;
    slot->row.pipe[WORD(MESH_PP_IN_HOLD)] = slot->care.held;
    publish_with_links(slot);
}

void mailbox_unload(struct slot *slot)
{
    uint32_t gen = slot->row.entry[WORD(MESH_PT_GEN)];
    uint32_t view_off = slot->row.entry[WORD(MESH_PT_VIEW_OFF)];
    uint32_t view_bytes = slot->manifest->view_bytes;

    /* Readers keep their bits for now, so one that has just found this slot does not fault. */
    mailbox_set_state(slot, MESH_ST_EMPTY);
    slot->manifest = NULL;
    slot->row = (struct table_row){.entry[WORD(MESH_PT_GEN)] = gen};
    write_row(slot);
    for (struct slot *other = slot->mailbox->slots; other < slot->mailbox->slots + MESH_PROG_SLOTS;
         other++)
        if (other->manifest && update_links(other, false))
            write_row(other);
    segment_zero(slot->segment, view_off, view_bytes);
    if (slot_is_apart(slot)) {
        change_segment(slot, &slot->mailbox->segment);
        write_row(slot);
    }
}

void mailbox_set_nodes(struct slot *slot, uint32_t nodes)
{
    row_set_nodes(&slot->row, nodes);
    write_row(slot);
}

void mailbox_set_hold(struct slot *slot, bool held)
{
    slot->row.pipe[WORD(MESH_PP_IN_HOLD)] = held;
    write_row(slot);
}

void mailbox_set_state(struct slot *slot, uint32_t state)
{
    if (slot->row.entry[WORD(MESH_PT_STATE)] == state)
        return;
    slot->row.entry[WORD(MESH_PT_STATE)] = state;
    mesh_mailbox_publish(slot_box(slot), mesh_prog_entry(slot->index) + MESH_PT_STATE, state);
    mailbox_raise(slot->mailbox, MESH_H_PROG_SEQ);
}
