/* The test worker that is built on the SDK: the shared ops, and ops that reach every accessor. */
#include "ops.h"

#include <mesh/abi/native.h>
#include <mesh/abi/program_table.h>
#include <mesh/worker.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct task {
    const mesh_worker_ctx *ctx;
    const uint32_t *user;
};

/* VIEW_BUFFER, as each kind of access sees it. */
union buffer {
    uint8_t u8;
    uint32_t u32;
    uint64_t u64[2];
    float f32;
    float floats[(VIEW_OWNED - VIEW_BUFFER) / sizeof(float)];
    char text[VIEW_OWNED - VIEW_BUFFER];
};

uint32_t task_ticket(const struct task *task)
{
    return mesh_ctx_ticket(task->ctx);
}

uint32_t task_slot(const struct task *task)
{
    return mesh_ctx_slot(task->ctx);
}

uint32_t task_view_len(const struct task *task)
{
    return mesh_ctx_view_len(task->ctx);
}

uint32_t task_load(const struct task *task, uint32_t off)
{
    return mesh_ctx_view_u32(task->ctx, off);
}

void task_store(const struct task *task, uint32_t off, uint32_t value)
{
    mesh_ctx_set_u32(task->ctx, off, value);
}

uint32_t task_add(const struct task *task, uint32_t off, uint32_t amount)
{
    return mesh_view_add_u32(mesh_ctx_view(task->ctx), off, amount);
}

void task_set_bits(const struct task *task, uint32_t off, uint32_t bits)
{
    mesh_view word;

    if (mesh_view_sub(mesh_ctx_view(task->ctx), off, sizeof bits, &word))
        __atomic_fetch_or((uint32_t *)(void *)mesh_view_ptr(word), bits, __ATOMIC_SEQ_CST);
}

void task_count(const struct task *task, uint32_t counter, uint32_t amount)
{
    mesh_ctx_count(task->ctx, counter, amount);
}

static struct bytes bytes_of(mesh_view view)
{
    return (struct bytes){mesh_view_ptr(view), mesh_view_len(view)};
}

struct bytes task_request(const struct task *task)
{
    return bytes_of(mesh_ctx_request(task->ctx));
}

struct bytes task_response(const struct task *task)
{
    return bytes_of(mesh_ctx_response(task->ctx));
}

void task_respond(const struct task *task, uint32_t len)
{
    mesh_ctx_respond(task->ctx, len);
}

bool task_input_pop(const struct task *task, uint8_t *byte)
{
    return mesh_ctx_input_pop(task->ctx, byte);
}

bool task_request_run(const struct task *task, uint32_t slot, bool on)
{
    return mesh_ctx_request_run(task->ctx, slot, on);
}

bool task_peer_load(const struct task *task, uint32_t slot, uint32_t off, uint32_t *value)
{
    mesh_view peer;

    if (!mesh_ctx_peer_view(task->ctx, slot, &peer))
        return false;
    *value = mesh_view_u32(peer, off);
    return true;
}

int32_t task_push(const struct task *task, uint32_t slot, const void *record, uint32_t len)
{
    return mesh_ctx_push_code(task->ctx, slot, record, len);
}

bool task_pop(const struct task *task, void *record, uint32_t len)
{
    return mesh_ctx_pop(task->ctx, record, len);
}

bool task_pipe_len(const struct task *task, uint32_t slot, uint32_t *len)
{
    return mesh_ctx_pipe_len(task->ctx, slot, len);
}

bool task_exchange(const struct task *task, uint64_t round, const float mine[8], float sum[8])
{
    return mesh_ctx_exchange_sum(task->ctx, round, mine, sum);
}

static uint32_t room_in(const mesh_worker_ctx *ctx, uint32_t slot)
{
    uint32_t room;

    return mesh_ctx_pipe_free(ctx, slot, &room) ? room : REFUSED;
}

/* Works back from the view to the mailbox: mesh_ctx_mailbox would make all of it writable. */
static uint32_t store_astray(const mesh_worker_ctx *ctx, uint32_t off)
{
    off_t at = (off_t)(mesh_prog_entry(mesh_ctx_slot(ctx)) + MESH_PT_VIEW_OFF);
    uint32_t view_off;

    if (pread(MESH_NATIVE_MAILBOX_FD, &view_off, sizeof view_off, at) != sizeof view_off)
        return MESH_R_BAD_OP;
    ops_wild_store("stray store", (void *)(mesh_view_ptr(mesh_ctx_view(ctx)) - view_off + off));
    return 0;
}

static uint32_t draw(const mesh_worker_ctx *ctx, uint32_t skipped)
{
    for (uint32_t i = 0; i < skipped; i++)
        mesh_ctx_rand(ctx);
    return (uint32_t)mesh_ctx_rand(ctx);
}

static uint32_t fact(const struct task *task, uint32_t which)
{
    static uint32_t (*const getters[])(const mesh_worker_ctx *) = {
        [FACT_SLOT] = mesh_ctx_slot,
        [FACT_NODE] = mesh_ctx_node,
        [FACT_NODES] = mesh_ctx_nodes,
        [FACT_TICKET] = mesh_ctx_ticket,
        [FACT_PARAM] = mesh_ctx_param,
        [FACT_SMS] = mesh_ctx_sms,
        [FACT_SYSTEM] = mesh_ctx_system,
        [FACT_SYSTEMS] = mesh_ctx_systems,
        [FACT_PEER_MODE] = mesh_ctx_peer_mode,
        [FACT_LANE] = mesh_ctx_lane,
        [FACT_VIEW_LEN] = mesh_ctx_view_len,
        [FACT_SCRATCH_BYTES] = mesh_ctx_scratch_bytes,
        [FACT_SHARED_LEN] = mesh_ctx_shared_len,
        [FACT_INPUT_PENDING] = mesh_ctx_input_pending,
    };
    uint32_t rank, size;

    switch (which) {
    case FACT_LEADER:
        return mesh_ctx_leader(task->ctx);
    case FACT_GROUP:
        return mesh_ctx_group(task->ctx, &rank, &size) ? rank << 16 | size : REFUSED;
    case FACT_SCRATCH_PTR:
        return mesh_ctx_scratch_ptr(task->ctx, &size) ? size : REFUSED;
    case FACT_HAS_RESPONSE:
        return mesh_view_ptr(mesh_ctx_response(task->ctx)) != NULL;
    case FACT_USER:
        return *task->user;
    default:
        return which < sizeof getters / sizeof getters[0] ? getters[which](task->ctx)
                                                          : MESH_R_BAD_OP;
    }
}

static union buffer *buffer_of(const mesh_worker_ctx *ctx)
{
    return (void *)(mesh_view_ptr(mesh_ctx_view(ctx)) + VIEW_BUFFER);
}

static bool find_target(const mesh_worker_ctx *ctx, uint32_t target, mesh_view *view)
{
    static mesh_view (*const getters[])(const mesh_worker_ctx *) = {
        [TARGET_VIEW] = mesh_ctx_view,
        [TARGET_SHARED] = mesh_ctx_shared_view,
        [TARGET_SCRATCH] = mesh_ctx_scratch_view,
        [TARGET_REQUEST] = mesh_ctx_request,
        [TARGET_RESPONSE] = mesh_ctx_response,
    };

    if (target == TARGET_SUB)
        return mesh_view_sub(mesh_ctx_view(ctx), mesh_ctx_view_u32(ctx, VIEW_SUB_OFF),
                             mesh_ctx_view_u32(ctx, VIEW_SUB_LEN), view);
    if (target > TARGET_RESPONSE)
        return mesh_ctx_peer_view(ctx, target - TARGET_PEER, view);
    *view = getters[target](ctx);
    return true;
}

static uint32_t access_by_ctx(const mesh_worker_ctx *ctx, uint32_t access, uint32_t off)
{
    union buffer *buffer = buffer_of(ctx);

    if (access == ACCESS_U8)
        buffer->u8 = mesh_ctx_view_u8(ctx, off);
    else if (access == ACCESS_U32)
        buffer->u32 = mesh_ctx_view_u32(ctx, off);
    else if (access == ACCESS_U64)
        buffer->u64[0] = mesh_ctx_view_u64(ctx, off);
    else if (access == ACCESS_F32)
        buffer->f32 = mesh_ctx_view_f32(ctx, off);
    else if (access == ACCESS_SET_U8)
        mesh_ctx_set_u8(ctx, off, buffer->u8);
    else if (access == ACCESS_SET_U32)
        mesh_ctx_set_u32(ctx, off, buffer->u32);
    else if (access == ACCESS_SET_U64)
        mesh_ctx_set_u64(ctx, off, buffer->u64[0]);
    else if (access == ACCESS_SET_F32)
        mesh_ctx_set_f32(ctx, off, buffer->f32);
    else
        return MESH_R_BAD_OP;
    return 1;
}

static uint32_t access_word(mesh_view view, uint32_t access, uint32_t off, union buffer *buffer)
{
    if (access == ACCESS_U8)
        buffer->u8 = mesh_view_u8(view, off);
    else if (access == ACCESS_U32)
        buffer->u32 = mesh_view_u32(view, off);
    else if (access == ACCESS_U64)
        buffer->u64[0] = mesh_view_u64(view, off);
    else if (access == ACCESS_F32)
        buffer->f32 = mesh_view_f32(view, off);
    else if (access == ACCESS_SET_U8)
        mesh_view_set_u8(view, off, buffer->u8);
    else if (access == ACCESS_SET_U32)
        mesh_view_set_u32(view, off, buffer->u32);
    else if (access == ACCESS_SET_U64)
        mesh_view_set_u64(view, off, buffer->u64[0]);
    else if (access == ACCESS_SET_F32)
        mesh_view_set_f32(view, off, buffer->f32);
    else if (access == ACCESS_ADD_U32)
        buffer->u32 = mesh_view_add_u32(view, off, buffer->u32);
    else if (access == ACCESS_LEN)
        buffer->u32 = mesh_view_len(view);
    else
        return MESH_R_BAD_OP;
    return 1;
}

static uint32_t access_target(const mesh_worker_ctx *ctx, uint32_t target, uint32_t access)
{
    uint32_t off = mesh_ctx_view_u32(ctx, VIEW_OFFSET);
    size_t count = (size_t)mesh_ctx_view_u64(ctx, VIEW_COUNT);
    union buffer *buffer = buffer_of(ctx);
    mesh_view view;

    if (target == TARGET_CTX)
        return access_by_ctx(ctx, access, off);
    if (!find_target(ctx, target, &view))
        return REFUSED;
    switch (access) {
    case ACCESS_READ:
        return mesh_view_read(view, off, buffer->text, count);
    case ACCESS_WRITE:
        return mesh_view_write(view, off, buffer->text, count);
    case ACCESS_READ_F32S:
        return mesh_view_read_f32s(view, off, buffer->floats, count);
    case ACCESS_WRITE_F32S:
        return mesh_view_write_f32s(view, off, buffer->floats, count);
    default:
        return access_word(view, access, off, buffer);
    }
}

static uint32_t find_program(const mesh_worker_ctx *ctx)
{
    uint32_t slot;

    return mesh_ctx_find(ctx, buffer_of(ctx)->text, &slot) ? slot : REFUSED;
}

static uint32_t bump_mailbox(const mesh_worker_ctx *ctx, uint32_t off)
{
    mesh_mailbox box;

    return mesh_ctx_mailbox(ctx, &box) ? mesh_mailbox_fetch_add(box, off, 1) + 1 : REFUSED;
}

static uint32_t fail(const mesh_worker_ctx *ctx, uint32_t arg)
{
    mesh_ctx_fail(ctx, "failure %u", arg);
    return arg;
}

static uint32_t serve_request(const struct task *task, uint32_t arg)
{
    uint32_t result = ops_run(task, OP_REQ, arg);

    return arg == REQ_FAIL ? fail(task->ctx, arg) : result;
}

static uint32_t run_task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    const struct task task = {ctx, user};

    switch (op) {
    case OP_STRAY:
        return store_astray(ctx, arg);
    case OP_SCRATCH_LOAD:
        return mesh_view_u32(mesh_ctx_scratch_view(ctx), arg);
    case OP_SCRATCH_STORE:
        mesh_view_set_u32(mesh_ctx_scratch_view(ctx), arg_high(arg), arg_low(arg));
        return 0;
    case OP_SHARED_LOAD:
        return mesh_view_u32(mesh_ctx_shared_view(ctx), arg);
    case OP_SHARED_STORE:
        mesh_view_set_u32(mesh_ctx_shared_view(ctx), arg_high(arg), arg_low(arg));
        return 0;
    case OP_RAND:
        return draw(ctx, arg);
    case OP_RAND_SEGV:
        printf("drew %u\n", draw(ctx, 0));
        return ops_run(&task, OP_SEGV, 0);
    case OP_PANIC:
        mesh_worker_panic("panic %u", arg);
    case OP_FACT:
        return fact(&task, arg);
    case OP_ACCESS:
        return access_target(ctx, arg_high(arg), arg_low(arg));
    case OP_CLOCKS:
        buffer_of(ctx)->u64[0] = mesh_worker_now_ns();
        buffer_of(ctx)->u64[1] = mesh_ctx_host_ns(ctx);
        return 0;
    case OP_COUNTER:
        return mesh_ctx_counter(ctx, arg);
    case OP_FIND:
        return find_program(ctx);
    case OP_PIPE_FREE:
        return room_in(ctx, arg);
    case OP_PROG_STATE:
        return mesh_ctx_prog_state(ctx, arg);
    case OP_PROG_NAME:
        mesh_ctx_prog_name(ctx, arg, buffer_of(ctx)->text);
        return 0;
    case OP_MAILBOX_BUMP:
        return bump_mailbox(ctx, arg);
    case OP_FAIL:
        return fail(ctx, arg);
    case OP_REQ:
        return serve_request(&task, arg);
    default:
        return ops_run(&task, op, arg);
    }
}

static void init(const mesh_worker_ctx *ctx, void *user)
{
    if (getenv("INIT_DRAWS"))
        printf("drew %u\n", draw(ctx, 0));
    ops_init(&(struct task){ctx, user});
    if (getenv("INIT_FAILS"))
        fail(ctx, 0);
}

int main(void)
{
    static uint32_t user_word = USER_WORD;
    const mesh_worker_program program = {init, run_task, &user_word};

    ops_start();
    mesh_worker_run(&program);
}
