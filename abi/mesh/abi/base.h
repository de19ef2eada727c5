/*
 * Versions and sizes that the rest of the mailbox's layout builds on. See mesh-abi(7).
 *
 * Every word in the mailbox is a little-endian u32 unless its comment says otherwise.
 */
#ifndef MESH_ABI_BASE_H
#define MESH_ABI_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MESH_MAGIC         0x4853454d /* "MESH" */
#define MESH_VERSION       2
#define MESH_RT_ABI        6
#define MESH_MAILBOX_BYTES 0x800000

/* Machines. */
#define MESH_PEER_NONE   0xffffffff
#define MESH_MAX_SYSTEMS 8

/* Programs. A name is NUL padded to MESH_NAME_BYTES. */
#define MESH_PROG_SLOTS 32
#define MESH_NAME_BYTES 16
#define MESH_NAME_MAX   15

/* GPU geometry, which only bounds manifest values here. */
#define MESH_NODE_THREADS 32
#define MESH_MAX_WARPS    32

/* A node's own memory, `shared_bytes`. */
#define MESH_RT_SHARED_BYTES  0x200
#define MESH_MAX_SHARED_BYTES 0x37e00
#define MESH_SHARED_ALIGN     16

#ifdef __cplusplus
#define MESH_STATIC_ASSERT(condition, why) static_assert(condition, why)
#define MESH_BEGIN_DECLS                   extern "C" {
#define MESH_END_DECLS                     }
#else
#define MESH_STATIC_ASSERT(condition, why) __extension__ _Static_assert(condition, why)
#define MESH_BEGIN_DECLS
#define MESH_END_DECLS
#endif

/* Marks what a shared library exports. */
#define MESH_PUBLIC __attribute__((visibility("default")))

MESH_STATIC_ASSERT(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
                   "words are stored as the CPU holds them");
MESH_STATIC_ASSERT(MESH_NAME_MAX < MESH_NAME_BYTES, "a name ends in NUL");
MESH_STATIC_ASSERT(MESH_PROG_SLOTS <= 32, "a mask of slots is one word");
MESH_STATIC_ASSERT(MESH_MAX_SHARED_BYTES % MESH_SHARED_ALIGN == 0,
                   "the largest size is a legal one");

#endif
