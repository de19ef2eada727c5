/*
 * The SDK's insides. A process is one worker, so its state is one object, each part of which has
 * one writer. A file uses only those after it: worker, template, host, run, node, serve,
 * keeper, nursery, page_call, output, task, emit, blame, sdk. Names start with mesh_sdk_ because
 * static linking puts them beside the program's own.
 */
#ifndef WORKER_SDK_H
#define WORKER_SDK_H

#include "abi/input.h"
#include "abi/quick_clock.h"
#include "abi/spin.h"
#include "abi/table.h"
#include "abi/tickets.h"
#include "worker-sdk/emit.h"
#include "worker-sdk/maps.h"

#include <mesh/worker.h>
#include <pthread.h>

/* mesh_view.kind: which fault a bad access is. */
enum {
    VIEW_OWN,
    VIEW_SHARED,
    VIEW_RESPONSE,
    VIEW_PEER /* plus the peer's slot */
};

/* What a task may change through its const ctx. */
struct task {
    uint32_t ticket, cpu, op;
    uint64_t start, end;
    struct quick_clock clock;
    uint64_t seed;
    bool seeded; /* most tasks draw no numbers, so the generator is filled on first use */
    uint64_t generator[4];
    bool faulted, failed;
    bool cancelled;           /* it has been told so */
    char *message;            /* TASK_MESSAGE_BYTES, for mesh_ctx_fail */
    const uint32_t *unwanted; /* in a keeper's child, where it learns of a cancellation */

    /* On a task page. */
    const struct page_claim *claim;
    uint8_t *request, *response;
    uint32_t request_len, response_max, response_len;
    bool responded;

    struct emission emission;
};

struct mesh_worker_ctx {
    _Alignas(CACHE_LINE) uint32_t node;
    struct task *task;
    uint8_t *shared;
    struct page_calls *calls; /* see page_call.h; NULL under a plain host */
    struct mesh_spin spin;
    pthread_t thread;
    struct task own_task;
};

/* What one `run` command says. */
struct run_command {
    uint32_t gen, slot, process, first_node, node_count;
};

/* What our Python module and command worker set before mesh_worker_run. Otherwise both are NULL. */
struct interpreter {
    void (*begin_process)(void); /* once in each process that runs tasks, before the first */
    void (*tell_stack)(void);    /* in a signal handler: see STACK_SCRIPT */
};

struct worker {
    mesh_worker_program program; /* worker.c's */
    struct interpreter interpreter;

    /* host.c sets these once, at start-up. */
    int commands;  /* what descriptor 0 was */
    bool debugged; /* by `meshadm replay ID -- COMMAND` */
    mesh_mailbox box;
    struct host_files files; /* all zeros under a plain host */
    uint8_t *scratch;

    /* run.c sets these before the nodes start, and they are constant while those run. */
    struct run_command run;
    struct table_row row;
    struct ticket_ring ring;
    struct input_queue input;
    struct process_words *words; /* NULL under a plain host */
    uint8_t *view;

    uint32_t nodes_running; /* run.c's */
    uint32_t leaving;       /* worker.c's: the host has said `exit`, or has gone */
    uint32_t opened;        /* run.c's: the OPEN_ parts that have been made writable in this run */
    uint32_t credits_used;  /* serve.c's: of max_tasks */
    bool is_spoilt;         /* our command worker's: this process must take no more calls */
    struct mesh_worker_ctx nodes[TASK_FILE_NODES];
};

extern struct worker mesh_sdk;

static inline void mesh_sdk_begin_process(void)
{
    void (*begin)(void) = mesh_sdk.interpreter.begin_process;

    mesh_sdk.interpreter.begin_process = NULL;
    if (begin)
        begin();
}

static inline void mesh_sdk_begin_task(struct task *task, uint32_t ticket, uint64_t seed,
                                       uint64_t now)
{
    task->start = task->end = now;
    task->ticket = ticket;
    task->seed = seed;
    task->seeded = task->failed = task->responded = task->cancelled = false;
    task->claim = NULL;
    task->request = task->response = NULL; /* the last call's page is its caller's again */
    task->request_len = task->response_max = task->response_len = 0;
}

/* A word of this run's table entry, or of its extension. */
static inline uint32_t entry_word(size_t off)
{
    return mesh_sdk.row.entry[WORD(off)];
}

static inline uint32_t ext_word(size_t off)
{
    return mesh_sdk.row.ext[WORD(off)];
}

/* A manifest has `request`, or `request_bytes`, and never both. */
static inline bool mesh_sdk_uses_window(void)
{
    return !limits_have_payloads(&mesh_sdk.files.limits);
}

static inline mesh_view view_of(const mesh_worker_ctx *ctx, uint8_t *base, uint32_t len,
                                uint32_t kind)
{
    return (mesh_view){base, len, (uint16_t)ctx->node, (uint16_t)kind};
}

/* host.c: mapping what the host hands over. */
void mesh_sdk_attach(void);
bool mesh_sdk_is_template(void);
bool mesh_sdk_dies_with_host(void); /* as its own child does */

/* run.c: from `run` to `halted`. */
void mesh_sdk_prepare_run(void); /* for a standby: does now what would delay its first call */
void mesh_sdk_start_run(const struct run_command *run); /* under meshvisord, until a node halts */
void mesh_sdk_finish_run(void);
void mesh_sdk_make_writable(uint32_t part);

/* Parts of the mailbox that stay read-only until a program turns out to need them. */
enum {
    OPEN_PIPE_BLOCK = 1,
    OPEN_VIEW_HEAP = 2,
    OPEN_EXCHANGE = 4,
    OPEN_EVERYTHING = 8
};

static inline void mesh_sdk_open(uint32_t part)
{
    if (!(LOAD_ACQUIRE(&mesh_sdk.opened) & part))
        mesh_sdk_make_writable(part);
}

/* node.c and serve.c: a node's loop, until it halts. */
void mesh_sdk_node_main(mesh_worker_ctx *ctx);
void mesh_sdk_serve_meshvisor(mesh_worker_ctx *ctx);

/* output.c: after a task that may have printed. */
void mesh_sdk_mark_output(const mesh_worker_ctx *ctx);

/* task.c: running one task. */
void mesh_sdk_heartbeat(const mesh_worker_ctx *ctx);
uint32_t mesh_sdk_run_task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg);
void mesh_sdk_record_task(const mesh_worker_ctx *ctx); /* after each that has run */

/* blame.c: telling the host whose task went wrong. */
void mesh_sdk_watch_process(void);
void mesh_sdk_unwatch_process(void);
void mesh_sdk_watch_node(const mesh_worker_ctx *ctx, void *stack, size_t stack_bytes);
void mesh_sdk_unwatch_node(void);
void mesh_sdk_fault(uint32_t node, uint32_t code, uint32_t detail);
void mesh_sdk_tell_overrun(uint64_t response_bytes); /* before the fault that it explains */
void mesh_sdk_await_kill(void); /* returns at once, unless the host has asked for a hung stack */

/* sdk.c: reaching the host. */
void mesh_sdk_tell_host(const char *line);
void mesh_sdk_wake_host(void);

#endif
