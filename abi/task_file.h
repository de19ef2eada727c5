/*
 * The three files that meshvisord, our SDK and libmesh-client share, beyond the mailbox of the
 * contract. Each is a sealed, sparse memfd of one program's, and outlives that program's processes.
 *
 *     file           holds                                   is given to
 *     task file      the words of processes, nodes, tickets  workers
 *     bell file      the doorbell, hints, callers' counts    workers and every caller
 *     a page file    calls, and their payloads               workers and one user's callers
 *
 * So a caller can reach no other user's call, and no word that stops a worker. Damage to the bell
 * file only delays or miscounts. A sandboxed program also has a note file beside each page file,
 * which workers never get: see notes.h.
 *
 * The host offers the task file with MESHVISOR_EXT=1 and the descriptors below. A worker accepts
 * with "ready 1 ext=1", and is then started by "run GEN SLOT PROCESS FIRST_NODE NODE_COUNT".
 *
 * This header is not installed, but its layout is built into workers and callers. One that finds
 * another version does without the files.
 */
#ifndef ABI_TASK_FILE_H
#define ABI_TASK_FILE_H

#include "abi/doorbell.h"
#include "abi/stream.h"
#include "abi/tally.h"

#include <mesh/abi/ring.h>

enum {
    TASK_FILE_MAGIC = 0x4b534154, /* "TASK" */
    TASK_FILE_VERSION = 2,

    TASK_FILE_FD = 5,
    TASK_FILE_WAKE_FD = 6,    /* an eventfd, by which nodes wake the host */
    TASK_FILE_SCRATCH_FD = 7, /* only if scratch_bytes is not 0 */
    DEBUGGER_COMMANDS_FD = 8, /* with MESHVISOR_DEBUGGER=1, when descriptor 0 is the user's */
    TASK_FILE_SHELF_FD = 10,  /* see shelf.h. Not 9, which scripts like to take for a lock */

    TASK_FILE_NODES = DOORBELL_NODES,
    TASK_FILE_PROCESSES = 2 * TASK_FILE_NODES,
    TASK_FILE_PAGES = 1024,

    /*
     * A page file is named by a serial, which is never 0. That modulo PAGE_FILES is its place. The
     * first place always has the administrators' file, and the others are for guests.
     */
    PAGE_FILES = 64,
    ADMINS_SERIAL = PAGE_FILES,

    TASK_MESSAGE_BYTES = 512,
    PAGE_BYTES = 4096,
    PAGE_SMALL_BYTES = 1024, /* a request or response that is longer goes in the page's area */
};

/* What a failed call says, whichever way it travelled. */
#define TASK_UNKNOWN_OP  "the worker does not know op %u (R_BAD_OP)"
#define TASK_NO_RESPONSE "the worker finished the request without responding"
#define TASK_PAST_LIMIT  "its task ran past the call's limit (%u ms)"

/* From the manifest. Each reader copies it once, and checks lengths against its copy. */
struct task_limits {
    uint32_t request_bytes, response_bytes;
    uint32_t scratch_bytes, max_tasks;
    uint32_t sandbox; /* its workers are not believed */
};

/* What the P_ words are to a slot, these are to one process. The host zeroes them before `run`. */
struct process_words {
    _Alignas(CACHE_LINE) uint32_t halt; /* the host's; a node reads it before every claim */
    uint32_t online;                    /* nodes that have started */
    uint32_t fault;                     /* as P_FAULT; once it is set, nodes claim nothing more */
    uint32_t spent;                     /* it halts unasked, as after max_tasks */
    uint64_t blamed[TASK_FILE_NODES / 64]; /* nodes that faulted, or brought the process down */
    uint64_t children_cpu_us; /* a keeper's: what the processes of its tasks have used */
    uint32_t stack_wanted;    /* the host's: a hung node + 1, just before it kills the process */
    uint32_t halted;          /* set before it says so, since a keeper's child could say that too */
};

/* A node's own account of its work, which no caller can change. The host resets it before `run`. */
struct node_words {
    _Alignas(CACHE_LINE) uint64_t holding; /* see pages.h */
    uint32_t serial;                       /* of the file of the page that it holds */
    uint32_t limit_ms;                     /* of that page's call, or 0 */
    uint64_t started;                      /* when its present task did, or 0 */
    uint64_t done;                         /* calls on pages, in this run */
    uint32_t has_emitted;                  /* its present task has, so it must not be retried */
    uint64_t output_pipe; /* the host's: its inode, if this node is its only writer; or 0 */
};

/* Goes with the ring entry of the same index. */
struct ticket_words {
    uint64_t claim;     /* (ticket + 1) << 32 | (its node + 1, or 0 while it has none) */
    uint64_t seed;      /* for mesh_ctx_rand */
    uint32_t failed;    /* by mesh_ctx_fail, which leaves a message */
    uint32_t cancelled; /* the host's: nobody wants the result */
    uint32_t stamp;     /* as a page's; 0 unless it is a caller's */
};

/* task_file.watched_ms, beside any number of milliseconds. */
#define WATCHED_NOT      UINT32_MAX
#define WATCHED_NO_LIMIT (UINT32_MAX - 1)

struct task_file {
    uint32_t magic, version;
    struct task_limits limits;
    uint32_t slot;       /* so that a standby can prepare for it; `run` has the last word */
    uint32_t nodes;      /* of the whole program, now */
    uint32_t gate;       /* a GATE_ value of pages.h */
    uint32_t has_guests; /* the bell file has been given to someone who is no administrator */

    /* Whoever swaps a 1 here for 0 wakes the host: after a ticket ends. */
    _Alignas(2 * CACHE_LINE) uint32_t host_waiting;
    _Alignas(2 * CACHE_LINE) uint32_t inbox_has_holes; /* likewise, when a pop finds nothing */

    /* The shortest limit that the host looks often enough for. Whoever lowers it wakes the host. */
    uint32_t watched_ms;

    /* For each page, the serial of the file that it is in, or 0. */
    _Alignas(2 * CACHE_LINE) uint32_t serials[TASK_FILE_PAGES];
    struct ticket_words tickets[MESH_PROG_RING];
    struct process_words processes[TASK_FILE_PROCESSES];
    struct node_words node_words[TASK_FILE_NODES];
    char ticket_messages[MESH_PROG_RING][TASK_MESSAGE_BYTES];
    struct node_tally tallies[TASK_FILE_NODES];
};

struct bell_file {
    struct mesh_doorbell bell;
    _Alignas(2 * CACHE_LINE) uint64_t hints[TASK_FILE_PAGES / 64];
    uint64_t yielding[TASK_FILE_PAGES / 64]; /* pages whose calls are a batch's */
    uint64_t unserved[TALLY_VERDICTS];       /* calls that ended before a node had them */
};

/* Why a call ended in E. */
struct page_error {
    uint32_t status; /* a PAGE_ value of pages.h */
    uint32_t started;
    int32_t signal;
    uint32_t cause; /* see causes.h */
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
    uint32_t stamp;     /* of when it was queued: see tally.h */
    uint32_t limit_ms;  /* for its task, or 0 */
    _Alignas(CACHE_LINE) struct stream_head stream_head;

    /* Two lines apart, since CPUs fetch lines in pairs. */
    _Alignas(2 * CACHE_LINE) uint32_t use;
    uint32_t tries; /* of `retries` used, for a call that an upgrade moves to another page */
    _Alignas(CACHE_LINE) struct stream_tail stream_tail;
    _Alignas(2 * CACHE_LINE) uint32_t waiting;
    uint32_t rings;
    _Alignas(2 *
             CACHE_LINE) uint32_t warm; /* bytes of the area's response that are worth keeping */
    struct page_error error;

    _Alignas(PAGE_BYTES / 2) uint8_t request[PAGE_SMALL_BYTES];
    uint8_t response[PAGE_SMALL_BYTES];
};

MESH_STATIC_ASSERT(sizeof(struct page) == PAGE_BYTES, "a task page is 4 KiB");

/* It has room for every page, though a page is in one file at a time. areas.h says what follows. */
struct page_file {
    uint32_t gate; /* a copy, for its callers */
    struct page pages[TASK_FILE_PAGES];
};

#endif
