/*
 * The task file: all that meshvisord and our SDK share beyond the contract.
 *
 * It is a sealed memfd, one for each program, which outlives the program's processes. The host
 * offers it with MESHVISOR_EXT=1 and the descriptors below. A worker accepts with "ready 1 ext=1",
 * and is then started by "run GEN SLOT PROCESS FIRST_NODE NODE_COUNT".
 *
 * This header is not installed, but its layout is built into workers. A worker that finds another
 * version declines the offer and runs as a plain one.
 */
#ifndef ABI_TASK_FILE_H
#define ABI_TASK_FILE_H

#include "abi/doorbell.h"

#include <mesh/abi/ring.h>

enum {
    TASK_FILE_MAGIC = 0x4b534154, /* "TASK" */
    TASK_FILE_VERSION = 1,

    TASK_FILE_FD = 5,
    TASK_FILE_WAKE_FD = 6,    /* an eventfd, by which nodes wake the host */
    TASK_FILE_SCRATCH_FD = 7, /* only if scratch_bytes is not 0 */

    TASK_FILE_NODES = DOORBELL_NODES,
    TASK_FILE_PROCESSES = 2 * TASK_FILE_NODES, /* room for a successor to each */
};

/* What the P_ words are to a slot, these are to one process. The host zeroes them before `run`. */
struct process_words {
    _Alignas(CACHE_LINE) uint32_t halt; /* the host's; a node reads it before every claim */
    uint32_t online;                    /* nodes that have started */
    uint32_t fault;                     /* as P_FAULT; once it is set, nodes claim nothing more */
    uint64_t blamed[TASK_FILE_NODES / 64]; /* nodes that faulted, or brought the process down */
};

/* Goes with the ring entry of the same index. */
struct ticket_words {
    uint64_t claim; /* (ticket + 1) << 32 | (its node + 1, or 0 while it has none) */
    uint64_t seed;  /* for mesh_ctx_rand */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): busy words get a line each. */
struct task_file {
    uint32_t magic, version;
    uint32_t scratch_bytes;
    _Alignas(CACHE_LINE) uint32_t host_waiting; /* whoever swaps this 1 for 0 wakes the host */
    struct mesh_doorbell bell;
    struct ticket_words tickets[MESH_PROG_RING];
    struct process_words processes[TASK_FILE_PROCESSES];
};

#endif
