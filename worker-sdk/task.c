/* Running one task, however it came, and keeping its node's record and the trace. */
#include "worker-sdk/sdk.h"

#include <mesh/abi/trace.h>
#include <sched.h>

/* Only its node writes a record, so this needs no locked instruction. */
static void raise_word(mesh_mailbox record, size_t off)
{
    mesh_mailbox_set(record, off, mesh_mailbox_get(record, off) + 1);
}

static mesh_mailbox record_of(const mesh_worker_ctx *ctx)
{
    return (mesh_mailbox){mesh_sdk.box.base + mesh_node_rec(mesh_sdk.run.slot, ctx->node)};
}

void mesh_sdk_heartbeat(const mesh_worker_ctx *ctx)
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

uint32_t mesh_sdk_run_task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg)
{
    struct task *task = ctx->task;

    task->op = op;
    uint32_t result = call_program(ctx, op, arg);
    if (task->emission.has_begun)
        mesh_sdk_end_emission(ctx);
    /* A process that is asked for a stack counts as killed already, and answers nothing more. */
    if (mesh_sdk.words && LOAD_RELAXED(&mesh_sdk.words->stack_wanted))
        mesh_sdk_await_kill();
    return result;
}

void mesh_sdk_record_task(const mesh_worker_ctx *ctx)
{
    struct task *task = ctx->task;

    task->end = quick_clock_now(&task->clock, task->start);
    task->cpu = (uint32_t)sched_getcpu();
    update_record(ctx, task->op, task->end - task->start);
    trace(ctx, task->op, task->start, task->end);
}
