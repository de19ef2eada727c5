/* A node's thread: running one task and keeping its records, and the loop under a plain host. */
#include "abi/clock.h"
#include "worker-sdk/sdk.h"

#include <mesh/abi/trace.h>
#include <sched.h>
#include <stdio.h>

enum {
    SHORTEST_NAP_NS = 20 * 1000,
    LONGEST_NAP_NS = 2 * 1000 * 1000,
};

/* Only its node writes a record, so this needs no locked instruction. */
static void raise_word(mesh_mailbox record, size_t off)
{
    mesh_mailbox_set(record, off, mesh_mailbox_get(record, off) + 1);
}

static mesh_mailbox record_of(const mesh_worker_ctx *ctx)
{
    return (mesh_mailbox){mesh_sdk.box.base + mesh_node_rec(mesh_sdk.run.slot, ctx->node)};
}

static void beat(const mesh_worker_ctx *ctx)
{
    if (ctx->node < MESH_PROG_MAX_NODES)
        raise_word(record_of(ctx), MESH_N_HEARTBEAT);
}

static void update_record(const mesh_worker_ctx *ctx, uint32_t op, uint64_t busy_ns)
{
    if (ctx->node >= MESH_PROG_MAX_NODES)
        return;

    mesh_mailbox record = record_of(ctx);
    mesh_mailbox_set(record, MESH_N_SM, ctx->task->cpu);
    mesh_mailbox_set(record, MESH_N_LAST_OP, op);
    mesh_mailbox_set64(record, MESH_N_BUSY_NS,
                       mesh_mailbox_get64(record, MESH_N_BUSY_NS) + busy_ns);
    raise_word(record, MESH_N_TASKS);
    raise_word(record, MESH_N_HEARTBEAT);
}

static void trace(const mesh_worker_ctx *ctx, uint32_t op, uint64_t start, uint64_t end)
{
    uint32_t slot = mesh_sdk.run.slot;
    uint32_t n = mesh_mailbox_fetch_add(mesh_sdk.ring.control, MESH_P_TRACE_N, 1);
    size_t at = mesh_trace_rec(slot, n);

    mesh_mailbox_set(mesh_sdk.box, at, slot | ctx->node << 8 | op << 16);
    mesh_mailbox_set(mesh_sdk.box, at + 4, ctx->task->ticket);
    mesh_mailbox_set(mesh_sdk.box, at + 8, (uint32_t)start);
    mesh_mailbox_set(mesh_sdk.box, at + 12, (uint32_t)end);
}

static uint32_t call_program(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg)
{
    const mesh_worker_program *program = &mesh_sdk.program;

    if (op != MESH_OP_INIT)
        return program->task(ctx, op, arg, program->user);
    if (program->init)
        program->init(ctx, program->user);
    if (ctx->task->failed) /* nobody called, and the view is not ready */
        mesh_worker_panic("init failed: %s", ctx->task->message);
    return MESH_R_NONE;
}

void mesh_sdk_begin_task(struct task *task, uint32_t ticket, uint64_t seed, uint64_t now)
{
    task->start = now;
    task->ticket = ticket;
    task->seed = seed;
    task->seeded = task->failed = task->responded = task->cancelled = false;
    task->claim = NULL;
    task->request = task->response = NULL; /* the last call's page is its caller's again */
    task->request_len = task->response_max = task->response_len = 0;
}

/* The records come before the answer, so that whoever sees that finds them up to date. */
uint32_t mesh_sdk_run_task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg)
{
    struct task *task = ctx->task;
    uint32_t result = call_program(ctx, op, arg);

    task->end = clock_now();
    task->cpu = (uint32_t)sched_getcpu();
    update_record(ctx, op, task->end - task->start);
    trace(ctx, op, task->start, task->end);
    return result;
}

/* A plain host has no place for a failure's message, so that goes to the log. */
static void serve_ticket(const mesh_worker_ctx *ctx, const struct ticket *ticket)
{
    char message[TASK_MESSAGE_BYTES];
    uint64_t now = clock_now();

    mesh_sdk_begin_task(ctx->task, ticket->number, now ^ (uint64_t)ticket->number << 32, now);
    ctx->task->message = message;
    uint32_t result = mesh_sdk_run_task(ctx, ticket->op, ticket->arg);
    ctx->task->message = NULL;
    if (ctx->task->failed) {
        fprintf(stderr, "task %u failed: %s\n", ticket->number, message);
        result = MESH_R_BAD_OP;
    }
    mesh_tickets_finish(&mesh_sdk.ring, ticket->number, result);
}

static bool ticket_waits(void *unused)
{
    (void)unused;
    return mesh_tickets_waiting(&mesh_sdk.ring);
}

/* Under a plain host nothing wakes a node, so it polls: quickly at first, then every 2 ms. */
static void serve_plain_host(mesh_worker_ctx *ctx)
{
    uint64_t nap = 0;

    for (;;) {
        /* Read first, so that tickets which were published before the order are still run. */
        bool ending = mesh_mailbox_get(mesh_sdk.ring.control, MESH_P_SHUTDOWN) != 0 ||
                      LOAD_ACQUIRE(&mesh_sdk.leaving);
        struct ticket ticket;

        if (mesh_tickets_claim(&mesh_sdk.ring, ctx->node, &ticket)) {
            serve_ticket(ctx, &ticket);
            nap = 0;
        } else if (ending) {
            return;
        } else if (nap > 0 || mesh_spin_until(&ctx->spin, ticket_waits, NULL) != SPIN_DONE) {
            nap = nap > 0 ? clock_earlier(2 * nap, LONGEST_NAP_NS) : SHORTEST_NAP_NS;
            clock_sleep(nap);
            beat(ctx);
        }
    }
}

void *mesh_sdk_node_main(void *ctx)
{
    beat(ctx);
    mesh_mailbox_fetch_add(mesh_sdk.ring.control, MESH_P_ONLINE, 1);
    if (mesh_sdk.files.tasks)
        mesh_sdk_serve_meshvisor(ctx);
    else
        serve_plain_host(ctx);
    mesh_sdk_node_halted();
    return NULL;
}
