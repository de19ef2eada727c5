/*
 * The program table: an entry for each slot, which only the host writes.
 *
 * PT_GEN is a seqlock over the entry, the slot's extension and its pipe block. PT_STATE alone may
 * change without it.
 */
#ifndef MESH_ABI_PROGRAM_TABLE_H
#define MESH_ABI_PROGRAM_TABLE_H

#include <mesh/abi/base.h>
#include <mesh/abi/header.h>

#define MESH_PROG_TABLE 0x1000
#define MESH_PT_BYTES   0x80

/* An entry. */
#define MESH_PT_STATE      0x00
#define MESH_PT_GEN        0x04 /* odd during a write */
#define MESH_PT_NAME       0x08 /* MESH_NAME_BYTES */
#define MESH_PT_VIEW_OFF   0x18 /* from the mailbox; other offsets count from the view */
#define MESH_PT_VIEW_BYTES 0x1c
#define MESH_PT_SNAP_BYTES 0x20
#define MESH_PT_NODES      0x24
#define MESH_PT_WARPS      0x28
#define MESH_PT_POLICY     0x2c
#define MESH_PT_HZ         0x30
#define MESH_PT_FANOUT     0x34
#define MESH_PT_PEER       0x38
#define MESH_PT_READS_MASK 0x3c
#define MESH_PT_INPUT_OFF  0x40
#define MESH_PT_INPUT_LEN  0x44
#define MESH_PT_REQ_OFF    0x48
#define MESH_PT_REQ_MAX    0x4c
#define MESH_PT_RESP_OFF   0x50
#define MESH_PT_RESP_MAX   0x54
#define MESH_PT_PTX_HASH   0x58 /* u64: the image's identity */
#define MESH_PT_REGS       0x60
#define MESH_PT_CODE_BYTES 0x64 /* the executable's size */
#define MESH_PT_VIEW_ABI   0x68
#define MESH_PT_FLAGS      0x6c
#define MESH_PT_ARG_MODE   0x70
#define MESH_PT_ARG_OFF    0x74
#define MESH_PT_RT_ABI     0x78
#define MESH_PT_LOADS      0x7c

/* PT_STATE. */
#define MESH_ST_EMPTY    0
#define MESH_ST_LOADED   1 /* stopped */
#define MESH_ST_RUNNING  2 /* starting and restarting too */
#define MESH_ST_STOPPING 3
#define MESH_ST_FAILED   4 /* the host gave up */

/* PT_POLICY. */
#define MESH_POLICY_CONTINUOUS 0
#define MESH_POLICY_PERIODIC   1
#define MESH_POLICY_ON_DEMAND  2
#define MESH_POLICY_JOB        3

/* PT_PEER. */
#define MESH_PEER_MODE_NONE     0
#define MESH_PEER_MODE_LOCKSTEP 1

/* PT_READS_MASK of a program that may read everything. */
#define MESH_READS_ALL 0xffffffff

/* PT_FLAGS. */
#define MESH_FL_BATCH     1
#define MESH_FL_AUTOSTART 2

/* PT_ARG_MODE. */
#define MESH_ARG_INDEX    0
#define MESH_ARG_VIEW_U32 1

/* The offset of a slot's entry. */
static inline size_t mesh_prog_entry(uint32_t slot)
{
    return MESH_PROG_TABLE + (size_t)MESH_PT_BYTES * slot;
}

MESH_STATIC_ASSERT(MESH_H_BYTES <= MESH_PROG_TABLE, "the table follows the header");
MESH_STATIC_ASSERT(MESH_PT_NAME + MESH_NAME_BYTES == MESH_PT_VIEW_OFF, "the name fills its gap");
MESH_STATIC_ASSERT(MESH_PT_PTX_HASH % 8 == 0, "a u64 is aligned");
MESH_STATIC_ASSERT(MESH_PT_LOADS + 4 <= MESH_PT_BYTES, "the last word is inside the entry");

#endif
