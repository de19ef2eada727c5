/* Pipes: records from one program to another's inbox. */
#ifndef MESH_ABI_PIPE_H
#define MESH_ABI_PIPE_H

#include <mesh/abi/base.h>
#include <mesh/abi/ext.h>

#define MESH_PIPE_TABLE 0x4a000
#define MESH_PP_BYTES   0x40

/* A slot's pipe block. */
#define MESH_PP_IN_OFF     0x00 /* from the view */
#define MESH_PP_IN_CAP     0x04
#define MESH_PP_IN_REC     0x08
#define MESH_PP_IN_TYPE    0x0c
#define MESH_PP_FEEDS_MASK 0x10
#define MESH_PP_FED_MASK   0x14
#define MESH_PP_IN_HOLD    0x18
#define MESH_PP_FLIGHT     0x1c
#define MESH_PP_TYPE_NAME  0x20 /* MESH_NAME_BYTES */
#define MESH_PP_FLIGHT1    0x30

/* One of an inbox's two rings. */
#define MESH_PIPE_PI_HEAD  0x00
#define MESH_PIPE_PI_FULL  0x04
#define MESH_PIPE_PI_TAIL  0x40
#define MESH_PIPE_PI_EMPTY 0x44
#define MESH_PIPE_PI_LAPS  0x80

/* Limits, and the sum word of a cell that is being filled. */
#define MESH_PIPE_REC_MAX   4096
#define MESH_PIPE_CAP_MAX   0x10000
#define MESH_PIPE_TRIES     256
#define MESH_PIPE_OWNER_TAG 0x7e57a000

/* The outcome of a push. */
#define MESH_PIPE_OK            1
#define MESH_PIPE_NONE          0
#define MESH_PIPE_NOT_CONNECTED (-1)
#define MESH_PIPE_SIZE          (-2)
#define MESH_PIPE_GONE          (-3)

/* The offset of a slot's pipe block. */
static inline size_t mesh_pipe_entry(uint32_t slot)
{
    return MESH_PIPE_TABLE + (size_t)MESH_PP_BYTES * slot;
}

MESH_STATIC_ASSERT(MESH_PROG_EXT + MESH_PX_BYTES * MESH_PROG_SLOTS <= MESH_PIPE_TABLE,
                   "pipe blocks follow the extensions");
MESH_STATIC_ASSERT(MESH_PP_TYPE_NAME + MESH_NAME_BYTES <= MESH_PP_FLIGHT1, "the type's name fits");
MESH_STATIC_ASSERT(MESH_PP_FLIGHT1 + 4 <= MESH_PP_BYTES, "the last word is inside the block");

#endif
