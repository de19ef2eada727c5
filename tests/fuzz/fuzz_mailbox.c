/* The mailbox, as a worker with a stray pointer could leave it. */
#include "tests/fuzz/rig.h"

#include <mesh/abi/exchange.h>
#include <mesh/abi/trace.h>

/* A program, one of these parts, and the damage. seeds.py has the same list. */
static void damage(struct input *input)
{
    const struct program *program = rig_choose(input);

    if (!program)
        return;
    const struct slot *slot = program->slot;
    const struct heap_run parts[] = {
        {0, MESH_H_BYTES},
        {(uint32_t)mesh_prog_entry(slot->index), MESH_PT_BYTES},
        {(uint32_t)mesh_prog_ctl(slot->index), MESH_PROG_CTL_BYTES},
        {(uint32_t)mesh_node_rec(slot->index, 0), MESH_PROG_NODES_BYTES},
        {(uint32_t)mesh_trace_rec(slot->index, 0), MESH_TRACE_BYTES * MESH_TRACE_PER_PROG},
        {MESH_EX_BASE, 0x300},
        {(uint32_t)mesh_prog_ext(slot->index), MESH_PX_BYTES},
        {(uint32_t)mesh_pipe_entry(slot->index), MESH_PP_BYTES},
        {slot->row.entry[WORD(MESH_PT_VIEW_OFF)], slot->manifest->view_bytes},
    };
    struct heap_run part = parts[input_choice(input, ARRAY_LEN(parts))];

    rig_damage(slot_box(slot).base + part.off, part.bytes, input);
}

void fuzz_target(struct input input)
{
    rig_run(input, (const struct step[]){{'M', damage}, {0}});
}
