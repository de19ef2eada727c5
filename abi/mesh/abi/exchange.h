/* The exchange page, where the machines of a lockstep group publish their values each round. */
#ifndef MESH_ABI_EXCHANGE_H
#define MESH_ABI_EXCHANGE_H

#include <mesh/abi/base.h>
#include <mesh/abi/trace.h>

#define MESH_EX_BASE         0x2a000
#define MESH_EX_BYTES        0x1000
#define MESH_EX_SLOT_BYTES   0x20 /* eight f32 */
#define MESH_EX_REGION_BYTES 0x40 /* a rank's two slots */

/* How long a rank waits for the others. */
#define MESH_PEER_POLLS   50000
#define MESH_PEER_POLL_NS 2000

/* The offset of a rank's round counter, a u64. */
static inline size_t mesh_ex_counter(uint32_t rank)
{
    return MESH_EX_BASE + (size_t)8 * rank;
}

/* The offset of a rank's two slots. */
static inline size_t mesh_ex_slots(uint32_t rank)
{
    return MESH_EX_BASE + 0x100 + (size_t)MESH_EX_REGION_BYTES * rank;
}

MESH_STATIC_ASSERT(MESH_TRACE_BASE + MESH_TRACE_BYTES * MESH_TRACE_PER_PROG * MESH_PROG_SLOTS <=
                       MESH_EX_BASE,
                   "the page follows the trace");
MESH_STATIC_ASSERT(2 * MESH_EX_SLOT_BYTES == MESH_EX_REGION_BYTES, "a rank has two slots");
MESH_STATIC_ASSERT(0x100 + MESH_EX_REGION_BYTES * MESH_MAX_SYSTEMS <= MESH_EX_BYTES,
                   "every rank is inside the page");

#endif
