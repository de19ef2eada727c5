/* A node: a thread that finds tasks, runs them and keeps their records. */
#include "abi/clock.h"
#include "worker-sdk/sdk.h"

#include <mesh/abi/trace.h>
#include <sched.h>

enum {
    SIGNAL_STACK_BYTES = 64 * 1024,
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
    return (mesh_mailbox){mesh_sdk.box.base + mesh_node_rec(mesh_sdk.order.slot, ctx->node)};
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
    mesh_mailbox_set(record, MESH_N_SM, (uint32_t)sched_getcpu());
    mesh_mailbox_set(record, MESH_N_LAST_OP, op);
    mesh_mailbox_set64(record, MESH_N_BUSY_NS,
                       mesh_mailbox_get64(record, MESH_N_BUSY_NS) + busy_ns);
    raise_word(record, MESH_N_TASKS);
    raise_word(record, MESH_N_HEARTBEAT);
}

static void trace(const mesh_worker_ctx *ctx, uint32_t op, uint64_t start, uint64_t end)
{
    uint32_t slot = mesh_sdk.order.slot;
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
    return MESH_R_NONE;
}

/* The records come before the mark, so that whoever sees the result finds them up to date. */
static uint32_t run_task(const mesh_worker_ctx *ctx, const struct ticket *ticket)
{
    uint64_t start = clock_now();

    ctx->task->ticket = ticket->number;
    ctx->task->seed = mesh_sdk.file ? ticket->seed : start ^ (uint64_t)ticket->number << 32;
    ctx->task->seeded = false;
    uint32_t result = call_program(ctx, ticket->op, ticket->arg);

    uint64_t end = clock_now();
    update_record(ctx, ticket->op, end - start);
    trace(ctx, ticket->op, start, end);
    return result;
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
                      LOAD_ACQUIRE(&mesh_sdk.leaving) != STAYING;
        struct ticket ticket;

        if (mesh_tickets_claim(&mesh_sdk.ring, ctx->node, &ticket)) {
            mesh_tickets_finish(&mesh_sdk.ring, ticket.number, run_task(ctx, &ticket));
            nap = 0;
        } else if (ending) {
            return;
        } else if (nap > 0 || !mesh_spin_until(&ctx->spin, ticket_waits, NULL)) {
            nap = nap > 0 ? clock_earlier(2 * nap, LONGEST_NAP_NS) : SHORTEST_NAP_NS;
            struct timespec length = clock_timespec(nap);
            nanosleep(&length, NULL);
            beat(ctx);
        }
    }
}

static bool must_halt(void)
{
    uint32_t leaving = LOAD_ORDERED(&mesh_sdk.leaving);

    return LOAD_ORDERED(&mesh_sdk.words->halt) || LOAD_ORDERED(&mesh_sdk.words->fault) ||
           leaving == LEAVING_NOW || (leaving == LEAVING_WHEN_DONE && !ticket_waits(NULL));
}

static bool is_wanted(void *unused)
{
    /* No ring is owed to a node that is leaving, so it must never sleep. */
    return ticket_waits(unused) || LOAD_ORDERED(&mesh_sdk.leaving) != STAYING || must_halt();
}

static void stop_searching(const mesh_worker_ctx *ctx)
{
    mesh_doorbell_leave(&mesh_sdk.file->bell, ctx->node);
    if (ticket_waits(NULL))
        mesh_doorbell_ring(&mesh_sdk.file->bell);
}

static void serve_ticket(const mesh_worker_ctx *ctx, const struct ticket *ticket)
{
    stop_searching(ctx);
    uint32_t result = run_task(ctx, ticket);

    /* Left unmarked, it gets the verdict of a task whose node died. */
    if (LOAD_ACQUIRE(&ctx->task->faulted))
        return;
    if (mesh_tickets_finish(&mesh_sdk.ring, ticket->number, result))
        mesh_sdk_wake_host();
}

static void serve_meshvisor(mesh_worker_ctx *ctx)
{
    struct mesh_doorbell *bell = &mesh_sdk.file->bell;
    char signal_stack[SIGNAL_STACK_BYTES];

    mesh_sdk_watch_node(ctx, signal_stack, sizeof signal_stack);
    if (ADD_ORDERED(&mesh_sdk.words->online, 1) + 1 == mesh_sdk.order.node_count)
        mesh_sdk_wake_host();

    while (!must_halt()) {
        struct ticket ticket;

        if (mesh_tickets_claim(&mesh_sdk.ring, ctx->node, &ticket)) {
            serve_ticket(ctx, &ticket);
            continue;
        }
        mesh_doorbell_search(bell, ctx->node);
        if (!mesh_spin_until(&ctx->spin, is_wanted, NULL))
            mesh_doorbell_sleep(bell, ctx->node, is_wanted, NULL);
    }
    stop_searching(ctx);
    mesh_sdk_unwatch_node();
}

void *mesh_sdk_node_main(void *ctx)
{
    beat(ctx);
    mesh_mailbox_fetch_add(mesh_sdk.ring.control, MESH_P_ONLINE, 1);
    if (mesh_sdk.file)
        serve_meshvisor(ctx);
    else
        serve_plain_host(ctx);
    mesh_sdk_node_halted();
    return NULL;
}
