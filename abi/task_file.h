/*
 * The task file: all that meshvisord, our SDK and libmesh-client share beyond the contract.
 *
 * It is a sealed, sparse memfd, one for each program, which outlives the program's processes. The
 * host offers it with MESHVISOR_EXT=1 and the descriptors below. A worker accepts with
 * "ready 1 ext=1", and is then started by "run GEN SLOT PROCESS FIRST_NODE NODE_COUNT".
 *
 * This header is not installed, but its layout is built into workers and callers. One that finds
 * another version does without the file.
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
    DEBUGGER_COMMANDS_FD = 8, /* with MESHVISOR_DEBUGGER=1, when descriptor 0 is the user's */

    TASK_FILE_NODES = DOORBELL_NODES,
    TASK_FILE_PROCESSES = 2 * TASK_FILE_NODES,
    TASK_FILE_PAGES = 1024,

    TASK_MESSAGE_BYTES = 512,
    PAGE_BYTES = 4096,
    PAGE_SMALL_BYTES = 1024, /* a request or response that may be longer goes in the page's area */
};

/* What a failed call says, whichever way it travelled. */
#define TASK_UNKNOWN_OP  "the worker does not know op %u (R_BAD_OP)"
#define TASK_NO_RESPONSE "the worker finished the request without responding"

/* From the manifest. Each reader copies it once, and checks lengths against its copy. */
struct task_limits {
    uint32_t request_bytes, response_bytes;
    uint32_t scratch_bytes, max_tasks;
};

/* What the P_ words are to a slot, these are to one process. The host zeroes them before `run`. */
struct process_words {
    _Alignas(CACHE_LINE) uint32_t halt; /* the host's; a node reads it before every claim */
    uint32_t online;                    /* nodes that have started */
    uint32_t fault;                     /* as P_FAULT; once it is set, nodes claim nothing more */
    uint32_t spent;                     /* it halts unasked, because it has done max_tasks */
    uint64_t blamed[TASK_FILE_NODES / 64]; /* nodes that faulted, or brought the process down */
};

struct node_words {
    _Alignas(CACHE_LINE) uint64_t done; /* calls on pages, by every holder of this number */
};

/* Goes with the ring entry of the same index. */
struct ticket_words {
    uint64_t claim;  /* (ticket + 1) << 32 | (its node + 1, or 0 while it has none) */
    uint64_t seed;   /* for mesh_ctx_rand */
    uint32_t failed; /* by mesh_ctx_fail, which leaves a message */
};

/* Why a call ended in E. */
struct page_error {
    uint32_t status; /* a PAGE_ value of pages.h */
    uint32_t started;
    int32_t signal;
    uint64_t crash_id;
    char message[TASK_MESSAGE_BYTES];
};

/* pages.h says who writes what, and when. */
struct page {
    /* Of a small call, only this line and the payloads travel between caller and node. */
    _Alignas(PAGE_BYTES) uint64_t state;
    uint64_t deadline, seed;
    uint32_t op, arg, request_len, flags;
    uint32_t result, response_len;
    uint32_t bell_page; /* whose `waiting` and `rings` its caller sleeps on */
    uint32_t cpu;       /* of whoever last handed the page over */
    uint32_t tries;     /* of `retries` used, for a call that an upgrade moves to another page */

    /* Two lines apart, since CPUs fetch lines in pairs. */
    _Alignas(2 * CACHE_LINE) uint32_t use;
    _Alignas(2 * CACHE_LINE) uint32_t waiting;
    uint32_t rings;
    _Alignas(2 * CACHE_LINE) struct page_error error;

    _Alignas(PAGE_BYTES / 2) uint8_t request[PAGE_SMALL_BYTES];
    uint8_t response[PAGE_SMALL_BYTES];
};

MESH_STATIC_ASSERT(sizeof(struct page) == PAGE_BYTES, "a task page is 4 KiB");

/* The pages' areas follow it. */
struct task_file {
    uint32_t magic, version;
    struct task_limits limits;
    uint32_t slot;  /* so that a standby can prepare for it; `run` has the last word */
    uint32_t nodes; /* of the whole program, now */
    uint32_t gate;  /* a GATE_ value of pages.h */

    /* Whoever swaps a 1 here for 0 wakes the host: after a ticket ends, or as a call starts. */
    _Alignas(2 * CACHE_LINE) uint32_t host_waiting;
    _Alignas(2 * CACHE_LINE) uint32_t host_not_watching;
    uint32_t inbox_has_holes; /* likewise, when a pop finds nothing */

    _Alignas(2 * CACHE_LINE) struct mesh_doorbell bell;
    _Alignas(2 * CACHE_LINE) uint64_t hints[TASK_FILE_PAGES / 64];
    struct ticket_words tickets[MESH_PROG_RING];
    struct process_words processes[TASK_FILE_PROCESSES];
    struct node_words node_words[TASK_FILE_NODES];
    char ticket_messages[MESH_PROG_RING][TASK_MESSAGE_BYTES];
    struct page pages[TASK_FILE_PAGES];
};

#endif
