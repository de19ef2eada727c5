/*
 * A slot's control block: the words by which a host and a worker start, stop and account for nodes.
 *
 * Words that different sides write often are MESH_LINE apart. ring.h has the rest of the block.
 */
#ifndef MESH_ABI_CONTROL_BLOCK_H
#define MESH_ABI_CONTROL_BLOCK_H

#include <mesh/abi/base.h>
#include <mesh/abi/program_table.h>

#define MESH_PROG_CTL       0x2000
#define MESH_PROG_CTL_BYTES 0x800
#define MESH_LINE           0x80

/* Starting and stopping. */
#define MESH_P_SHUTDOWN    0x00
#define MESH_SHUTDOWN_HALT 1
#define MESH_SHUTDOWN_EXIT 2
#define MESH_P_ONLINE      0x04
#define MESH_P_HALTED      0x08
#define MESH_P_RUN         0x0c /* 1 while the host wants it running */
#define MESH_P_RUN_REQ     0x10 /* a count << 1, and the wish in bit 0 */
#define MESH_P_FAULT       0x14 /* see fault.h */

/* Tickets and the request window. */
#define MESH_P_RING_TAIL 0x18 /* u64 */
#define MESH_P_REQ_SEQ   0x20 /* u64 */
#define MESH_P_RESP_SEQ  0x28 /* u64 */
#define MESH_P_REQ_LEN   0x30
#define MESH_P_RESP_LEN  0x34

/* The host's account of the current image. */
#define MESH_P_LAUNCHES 0x38
#define MESH_P_PID      0x40
#define MESH_P_SPAWNS   0x44
#define MESH_P_CRASHES  0x48
#define MESH_P_EXIT     0x4c /* status << 8 | signal */
#define MESH_P_LIMITS   0x50 /* the MESH_LIMIT_ bits in force */
#define MESH_LIMIT_CPU  1
#define MESH_LIMIT_MEM  2
#define MESH_LIMIT_NICE 4
#define MESH_LIMIT_BG   8

/* Written by nodes. */
#define MESH_P_RING_HEAD 0x80
#define MESH_P_DONE      0x100
#define MESH_P_TRACE_N   0x104
#define MESH_P_COUNTERS  0x180
#define MESH_COUNTERS    4

/* The offset of a slot's control block. */
static inline size_t mesh_prog_ctl(uint32_t slot)
{
    return MESH_PROG_CTL + (size_t)MESH_PROG_CTL_BYTES * slot;
}

MESH_STATIC_ASSERT(MESH_PROG_TABLE + MESH_PT_BYTES * MESH_PROG_SLOTS <= MESH_PROG_CTL,
                   "control blocks follow the table");
MESH_STATIC_ASSERT((MESH_P_RING_TAIL | MESH_P_REQ_SEQ | MESH_P_RESP_SEQ) % 8 == 0,
                   "a u64 is aligned");
MESH_STATIC_ASSERT((MESH_P_RING_HEAD | MESH_P_DONE | MESH_P_COUNTERS) % MESH_LINE == 0,
                   "busy words start a line");

#endif
