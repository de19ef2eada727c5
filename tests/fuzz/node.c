#include "tests/fuzz/node.h"

#include "abi/pages.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/rig.h"

/* The SDK and the supervisor each have a struct of this name. */
#define worker sdk_worker
#include "worker-sdk/page_call.h"
#undef worker

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

static jmp_buf out_of_task;
static bool is_emitting;

static bool is_all_zeros(const uint8_t *bytes, size_t len)
{
    return len == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, len - 1) == 0);
}

/* No damage to any file may let a task see another call's bytes. */
static void check_rooms(const mesh_worker_ctx *ctx)
{
    mesh_view request = mesh_ctx_request(ctx), response = mesh_ctx_response(ctx);

    CHECK(is_all_zeros(request.base + request.len,
                       mesh_sdk.files.limits.request_bytes - request.len));
    CHECK(is_all_zeros(response.base, response.len));
}

/* In two pieces. Returns how many bytes they have. */
static uint32_t emit_half(const mesh_worker_ctx *ctx)
{
    mesh_view request = mesh_ctx_request(ctx);
    uint32_t quarter = request.len / 4;

    is_emitting = true;
    mesh_ctx_emit(ctx, request.base, quarter);
    mesh_ctx_emit(ctx, request.base + quarter, quarter);
    is_emitting = false;
    return 2 * quarter;
}

static void echo(const mesh_worker_ctx *ctx, uint32_t emitted)
{
    mesh_view request = mesh_ctx_request(ctx), response = mesh_ctx_response(ctx);
    uint32_t len = request.len - emitted < response.len ? request.len - emitted : response.len;

    if (len > 0)
        memmove(response.base, request.base + emitted, len);
    mesh_ctx_respond(ctx, len);
}

static void take_input(const mesh_worker_ctx *ctx)
{
    uint64_t record;
    uint8_t byte;

    mesh_ctx_count(ctx, 0, mesh_ctx_pop(ctx, &record, sizeof record));
    mesh_ctx_count(ctx, 1, mesh_ctx_input_pop(ctx, &byte));
}

static void steer(const mesh_worker_ctx *ctx, uint32_t number)
{
    float mine[8] = {1}, sum[8];

    if (mesh_ctx_peer_mode(ctx) == MESH_PEER_MODE_LOCKSTEP)
        mesh_ctx_exchange_sum(ctx, number, mine, sum);
    else
        mesh_ctx_request_run(ctx, number / 2, number % 2);
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    enum act act = rig.is_mending ? ACT_ECHO : (enum act)(arg % ACTS);
    uint64_t record = arg;
    uint32_t emitted = 0;

    (void)user;
    if (ctx->task->request)
        check_rooms(ctx);
    if (ctx->task->request && arg & NODE_EMITS)
        emitted = emit_half(ctx);
    if (act == ACT_HANG || act == ACT_CRASH)
        longjmp(out_of_task, (int)act);
    if (act == ACT_FAIL && !mesh_sdk.files.tasks) /* or the SDK would print the message */
        return MESH_R_BAD_OP;
    if (act == ACT_FAIL)
        mesh_ctx_fail(ctx, "it was told to fail");
    if (act == ACT_FAULT)
        mesh_ctx_view_u32(ctx, mesh_ctx_view_len(ctx));
    if (act == ACT_PUSH)
        mesh_ctx_push(ctx, arg / ACTS, &record, sizeof record);
    if (act == ACT_POP)
        take_input(ctx);
    if (act == ACT_STEER)
        steer(ctx, arg / ACTS);
    if (mesh_ctx_cancelled(ctx))
        return 0; /* which no caller may get for an answer */
    if (op == MESH_OP_REQ)
        echo(ctx, emitted);
    return node_result(arg);
}

/* Where a node would sleep, ours leaves its loop. */
void __wrap_mesh_doorbell_sleep(struct mesh_doorbell *bell, uint32_t node, bool (*wanted)(void *),
                                void *arg, const struct timespec *until);
void __wrap_mesh_doorbell_sleep(struct mesh_doorbell *bell, uint32_t node, bool (*wanted)(void *),
                                void *arg, const struct timespec *until)
{
    (void)bell, (void)node, (void)until;
    mesh_sdk.leaving = !wanted(arg);
}

enum spin_outcome __wrap_mesh_spin_until(struct mesh_spin *spin, bool (*done)(void *), void *arg);
enum spin_outcome __wrap_mesh_spin_until(struct mesh_spin *spin, bool (*done)(void *), void *arg)
{
    (void)spin;
    if (is_emitting && !done(arg)) /* the ring seems full, and nobody else can run */
        longjmp(out_of_task, ACT_HANG);
    return done(arg) ? SPIN_DONE : SPIN_FAILED;
}

/* A node that finds the shelf emptied ends its process, which here would be the fuzzer's. */
__attribute__((noreturn)) void __wrap_mesh_worker_panic(const char *format, ...);
void __wrap_mesh_worker_panic(const char *format, ...)
{
    (void)format;
    CHECK(rig.is_damaged);
    longjmp(out_of_task, ACT_CRASH);
}

/* A task that never returns would leave libFuzzer's signals a stack that is in other use. */
void __wrap_mesh_sdk_watch_node(const mesh_worker_ctx *ctx, void *stack, size_t bytes);
void __wrap_mesh_sdk_watch_node(const mesh_worker_ctx *ctx, void *stack, size_t bytes)
{
    (void)ctx, (void)stack, (void)bytes;
}

void __wrap_mesh_sdk_unwatch_node(void);
void __wrap_mesh_sdk_unwatch_node(void)
{
}

static struct host_files files_of(struct task_files *files)
{
    const struct user_pages *admins = task_files_admins(files);

    return (struct host_files){files->file, files->bells, admins->file, admins->segment.fd,
                               files->limits};
}

/* As `run` leaves the SDK, but on the supervisor's own mappings. */
static mesh_worker_ctx *become(const struct worker *worker)
{
    struct task_files *files = rig_files(worker->pool);
    const struct slot *slot = worker->pool->home.slot;
    mesh_worker_ctx *ctx = &mesh_sdk.nodes[worker->nodes.first];

    mesh_sdk.program = (mesh_worker_program){.task = task};
    mesh_sdk.box = slot_box(slot);
    mesh_sdk.files = worker->extended ? files_of(files) : (struct host_files){0};
    mesh_sdk.words =
        worker->extended ? channel_process_words(worker->pool->channel, worker->nodes) : NULL;
    mesh_sdk.run = (struct run_command){.slot = slot->index, .node_count = worker->nodes.count};
    mesh_sdk.row = slot->row;
    mesh_sdk.ring = (struct ticket_ring){slot_control(slot), mesh_sdk.files.tasks};
    mesh_sdk.view = slot_view(slot).base;
    mesh_sdk.input = (struct input_queue){{mesh_sdk.view + slot->manifest->input.off},
                                          slot->manifest->input.len};
    mesh_sdk.opened = UINT32_MAX;
    mesh_sdk.leaving = !worker->extended;
    dup2(files->shelf[1], TASK_FILE_SHELF_FD);
    dup2(files->wake_fd, TASK_FILE_WAKE_FD);
    *ctx = (mesh_worker_ctx){.node = worker->nodes.first, .task = &ctx->own_task};
    return ctx;
}

enum act node_serve(const struct worker *worker, uint32_t *credits)
{
    enum act act = ACT_ECHO;

    mesh_sdk.credits_used = *credits;
    /* A damaged table may send a producer anywhere in the heap, as it is allowed to. */
    rig_fence_views(false);
    switch (setjmp(out_of_task)) {
    case 0:
        mesh_sdk_node_main(become(worker));
        mesh_sdk_wake_host();
        break;
    case ACT_HANG:
        act = ACT_HANG;
        break;
    default:
        channel_process_words(worker->pool->channel, worker->nodes)
            ->blamed[worker->nodes.first / 64] |= 1ULL << worker->nodes.first % 64;
        act = ACT_CRASH;
    }
    rig_fence_views(true);
    is_emitting = false;
    free(mesh_sdk.nodes[worker->nodes.first].own_task.emission.joined);
    if (mesh_sdk.nodes[worker->nodes.first].calls)
        mesh_sdk_close_calls(&mesh_sdk.nodes[worker->nodes.first]);
    *credits = mesh_sdk.credits_used;
    return act;
}
