/* The ticket ring, inside a control block. Ticket t uses entry, result and mark t % 64. */
#ifndef MESH_ABI_RING_H
#define MESH_ABI_RING_H

#include <mesh/abi/base.h>
#include <mesh/abi/control_block.h>

#define MESH_P_RING      0x200
#define MESH_PROG_RING   64
#define MESH_ENTRY_BYTES 16

/* An entry, which the host writes. */
#define MESH_E_OP   0x0
#define MESH_E_ARG  0x4
#define MESH_E_SLOT 0x8
#define MESH_E_SEQ  0xc /* t + 1, stored last */

/* A word of each per entry, which nodes write. */
#define MESH_P_RESULTS    0x600
#define MESH_P_MARKS      0x700 /* t + 1, once the result is there */
#define MESH_PROG_RESULTS 64

MESH_STATIC_ASSERT(MESH_P_COUNTERS + 4 * MESH_COUNTERS <= MESH_P_RING,
                   "the ring follows the counters");
MESH_STATIC_ASSERT((MESH_PROG_RING & (MESH_PROG_RING - 1)) == 0, "ticket numbers may wrap");
MESH_STATIC_ASSERT(MESH_P_RING + MESH_ENTRY_BYTES * MESH_PROG_RING <= MESH_P_RESULTS,
                   "results follow the entries");
MESH_STATIC_ASSERT(MESH_P_RESULTS + 4 * MESH_PROG_RESULTS <= MESH_P_MARKS,
                   "marks follow the results");
MESH_STATIC_ASSERT(MESH_P_MARKS + 4 * MESH_PROG_RESULTS <= MESH_PROG_CTL_BYTES,
                   "marks are inside the block");

#endif
