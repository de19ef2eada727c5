#include "daemon/mailbox/slot.h"

#include "abi/input.h"
#include "base/array.h"

#include <mesh/abi/input_queue.h>
#include <mesh/abi/trace.h>
#include <string.h>

/* P_RING_TAIL and P_REQ_SEQ are the host's too, and are rewritten by the code that uses them. */
static const size_t own_words[] = {
    MESH_P_SHUTDOWN, MESH_P_RUN,     MESH_P_REQ_LEN, MESH_P_LAUNCHES, MESH_P_PID,
    MESH_P_SPAWNS,   MESH_P_CRASHES, MESH_P_EXIT,    MESH_P_LIMITS,
};

/* P_RUN_REQ rises by 2 a request. A leap of more than this is damage. */
enum {
    MOST_RUN_REQUESTS = 1 << 20
};

mesh_mailbox slot_control(const struct slot *slot)
{
    return (mesh_mailbox){slot_box(slot).base + mesh_prog_ctl(slot->index)};
}

mesh_mailbox slot_view(const struct slot *slot)
{
    return (mesh_mailbox){slot_box(slot).base + slot->row.entry[WORD(MESH_PT_VIEW_OFF)]};
}

uint32_t slot_state(const struct slot *slot)
{
    return slot->row.entry[WORD(MESH_PT_STATE)];
}

uint32_t slot_get(const struct slot *slot, size_t off)
{
    return slot->control[WORD(off)];
}

void slot_set(struct slot *slot, size_t off, uint32_t value)
{
    if (slot->control[WORD(off)] == value && mesh_mailbox_get(slot_control(slot), off) == value)
        return;
    slot->control[WORD(off)] = value;
    mesh_mailbox_publish(slot_control(slot), off, value);
}

static struct input_queue input_of(const struct slot *slot)
{
    return (struct input_queue){{slot_view(slot).base + slot->manifest->input.off},
                                slot->manifest->input.len};
}

bool slot_intact(const struct slot *slot)
{
    for (size_t i = 0; i < ARRAY_LEN(own_words); i++)
        if (mesh_mailbox_get(slot_control(slot), own_words[i]) != slot_get(slot, own_words[i]))
            return false;
    return true;
}

void slot_mend_input(struct slot *slot)
{
    struct input_queue input = input_of(slot);

    mesh_input_mend(&input, slot->input_head);
}

void slot_adopt_input(struct slot *slot)
{
    struct input_queue input = input_of(slot);

    slot->input_head = input.len > 0 ? mesh_mailbox_get(input.words, MESH_IQ_HEAD) : 0;
    slot_mend_input(slot);
}

void slot_set_input_head(struct slot *slot, uint32_t head)
{
    slot->input_head = head;
}

bool slot_mend(struct slot *slot)
{
    if (!slot->manifest)
        return false;
    slot_mend_input(slot);
    if (slot_intact(slot))
        return false;

    for (size_t i = 0; i < ARRAY_LEN(own_words); i++)
        slot_set(slot, own_words[i], slot_get(slot, own_words[i]));
    /* Whatever is there now is part of the damage, and not a request. */
    mesh_mailbox_publish(slot_control(slot), MESH_P_RUN_REQ, slot->run_request);
    return true;
}

void slot_forget_run_request(struct slot *slot)
{
    slot->run_request = mesh_mailbox_get(slot_control(slot), MESH_P_RUN_REQ);
}

void slot_clear(struct slot *slot)
{
    const struct segment *segment = slot->segment;
    uint8_t *control = slot_control(slot).base;

    /* Around P_RUN_REQ, which another program may be changing right now. */
    memset(control, 0, MESH_P_RUN_REQ);
    memset(control + MESH_P_RUN_REQ + 4, 0, MESH_PROG_CTL_BYTES - MESH_P_RUN_REQ - 4);
    memset(slot->control, 0, sizeof slot->control);
    slot_forget_run_request(slot);
    slot->fills = 0;

    segment_zero(segment, mesh_node_rec(slot->index, 0), MESH_PROG_NODES_BYTES);
    segment_zero(segment, mesh_trace_rec(slot->index, 0),
                 (size_t)MESH_TRACE_BYTES * MESH_TRACE_PER_PROG);
    slot_zero_view(slot);
}

void slot_zero_view(struct slot *slot)
{
    segment_zero(slot->segment, slot->row.entry[WORD(MESH_PT_VIEW_OFF)],
                 slot->manifest->view_bytes);
    slot->input_head = 0;
}

void slot_zero(const struct slot *slot, size_t off, size_t bytes)
{
    /* Its start is the part that is used, and would only be faulted in again. */
    const size_t most_written = (size_t)128 * 1024;
    size_t written = bytes < most_written ? bytes : most_written;

    memset(slot_view(slot).base + off, 0, written);
    segment_zero(slot->segment, slot->row.entry[WORD(MESH_PT_VIEW_OFF)] + off + written,
                 bytes - written);
}

void slot_fill_view(struct slot *slot, const uint8_t *bytes)
{
    if (slot->manifest->view_bytes > 0)
        memcpy(slot_view(slot).base, bytes, slot->manifest->view_bytes);
    slot->fills++;
    slot_adopt_input(slot);
}

bool slot_end_run(struct slot *slot)
{
    bool was_pushing = false;

    slot->runs_code = slot->stuck_in_push = false;
    for (uint32_t parity = 0; parity < 2; parity++) {
        size_t off = mesh_pipe_flight(slot->index, parity);

        if (mesh_mailbox_get(slot_box(slot), off) != 0) {
            mesh_mailbox_publish(slot_box(slot), off, 0);
            was_pushing = true;
        }
    }
    return was_pushing;
}

void slot_note_stuck(struct slot *slot)
{
    slot->stuck_in_push = true;
}

void slot_prepare_run(struct slot *slot)
{
    mesh_mailbox_set(slot_control(slot), MESH_P_ONLINE, 0);
    mesh_mailbox_set(slot_control(slot), MESH_P_HALTED, 0);
    mesh_mailbox_set(slot_control(slot), MESH_P_FAULT, 0);
    slot_set(slot, MESH_P_SHUTDOWN, 0);
    slot_end_run(slot);
    slot->runs_code = true;
}

bool slot_take_run_request(struct slot *slot, bool *on)
{
    uint32_t word = mesh_mailbox_get(slot_control(slot), MESH_P_RUN_REQ);
    uint32_t rise = (word & ~1U) - (slot->run_request & ~1U);

    /* In a mailbox of its own, only its own workers could have asked. */
    if (word == slot->run_request || slot_is_apart(slot) || !slot_intact(slot))
        return false;
    slot->run_request = word;
    *on = word & 1;
    return rise <= 2 * MOST_RUN_REQUESTS;
}

uint32_t slot_input_room(const struct slot *slot)
{
    struct input_queue input = input_of(slot);

    return mesh_input_mend(&input, slot->input_head);
}

void slot_write_input(struct slot *slot, const uint8_t *bytes, uint32_t len)
{
    struct input_queue input = input_of(slot);

    slot->input_head = mesh_input_write(&input, slot->input_head, bytes, len);
}
