/*
 * The trace: a slot's latest tasks.
 *
 * A record is four words: slot | node << 8 | op << 16, the ticket, and the low words of the start
 * and end times in nanoseconds.
 */
#ifndef MESH_ABI_TRACE_H
#define MESH_ABI_TRACE_H

#include <mesh/abi/base.h>
#include <mesh/abi/node.h>

#define MESH_TRACE_BASE     0x1a000
#define MESH_TRACE_PER_PROG 128
#define MESH_TRACE_BYTES    16

/* The offset of a slot's nth record, where n counts as P_TRACE_N does. */
static inline size_t mesh_trace_rec(uint32_t slot, uint32_t n)
{
    return MESH_TRACE_BASE +
           MESH_TRACE_BYTES * ((size_t)MESH_TRACE_PER_PROG * slot + n % MESH_TRACE_PER_PROG);
}

MESH_STATIC_ASSERT(MESH_PROG_NODES + MESH_PROG_NODES_BYTES * MESH_PROG_SLOTS <= MESH_TRACE_BASE,
                   "the trace follows the node records");

#endif
