/* The view heap: the rest of the mailbox, which the host gives to programs in whole pages. */
#ifndef MESH_ABI_VIEW_HEAP_H
#define MESH_ABI_VIEW_HEAP_H

#include <mesh/abi/base.h>
#include <mesh/abi/exchange.h>
#include <mesh/abi/pipe.h>

#define MESH_VIEW_HEAP     0x100000
#define MESH_VIEW_HEAP_END 0x800000
#define MESH_VIEW_PAGE     0x1000
#define MESH_VIEW_PAGES    0x700

MESH_STATIC_ASSERT(MESH_EX_BASE + MESH_EX_BYTES <= MESH_PROG_EXT,
                   "extensions follow the exchange page");
MESH_STATIC_ASSERT(MESH_PIPE_TABLE + MESH_PP_BYTES * MESH_PROG_SLOTS <= MESH_VIEW_HEAP,
                   "the heap follows the pipe blocks");
MESH_STATIC_ASSERT(MESH_VIEW_HEAP + MESH_VIEW_PAGE * MESH_VIEW_PAGES == MESH_VIEW_HEAP_END,
                   "the heap is whole pages");
MESH_STATIC_ASSERT(MESH_VIEW_HEAP_END == MESH_MAILBOX_BYTES, "the heap ends the mailbox");

#endif
