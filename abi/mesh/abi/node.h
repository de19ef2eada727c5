/* Node records: what each of a slot's threads has done. A node writes its own. */
#ifndef MESH_ABI_NODE_H
#define MESH_ABI_NODE_H

#include <mesh/abi/base.h>
#include <mesh/abi/control_block.h>

#define MESH_PROG_NODES       0x12000
#define MESH_PROG_MAX_NODES   32
#define MESH_NODE_STRIDE      32
#define MESH_PROG_NODES_BYTES 0x400

/* A record. */
#define MESH_N_SM        0x00 /* its CPU */
#define MESH_N_HEARTBEAT 0x04
#define MESH_N_TASKS     0x08
#define MESH_N_LAST_OP   0x0c
#define MESH_N_BUSY_NS   0x10 /* u64 */

/* The offset of a node's record. */
static inline size_t mesh_node_rec(uint32_t slot, uint32_t node)
{
    return MESH_PROG_NODES + (size_t)MESH_PROG_NODES_BYTES * slot + (size_t)MESH_NODE_STRIDE * node;
}

MESH_STATIC_ASSERT(MESH_PROG_CTL + MESH_PROG_CTL_BYTES * MESH_PROG_SLOTS <= MESH_PROG_NODES,
                   "node records follow the control blocks");
MESH_STATIC_ASSERT(MESH_NODE_STRIDE *MESH_PROG_MAX_NODES == MESH_PROG_NODES_BYTES,
                   "every node has a record");
MESH_STATIC_ASSERT(MESH_N_BUSY_NS % 8 == 0 && MESH_N_BUSY_NS + 8 <= MESH_NODE_STRIDE,
                   "the u64 is aligned and inside the record");

#endif
