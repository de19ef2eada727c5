/* The accessors for a task's own program. */
#include "abi/clock.h"
#include "abi/seed.h"
#include "worker-sdk/sdk.h"

uint32_t mesh_ctx_slot(const mesh_worker_ctx *ctx)
{
    (void)ctx;
    return mesh_sdk.run.slot;
}

uint32_t mesh_ctx_node(const mesh_worker_ctx *ctx)
{
    return ctx->node;
}

uint32_t mesh_ctx_nodes(const mesh_worker_ctx *ctx)
{
    (void)ctx;
    return mesh_sdk.files.tasks ? LOAD_RELAXED(&mesh_sdk.files.tasks->nodes)
                                : entry_word(MESH_PT_NODES);
}

uint32_t mesh_ctx_ticket(const mesh_worker_ctx *ctx)
{
    return ctx->task->ticket;
}

uint32_t mesh_ctx_param(const mesh_worker_ctx *ctx)
{
    (void)ctx;
    return ext_word(MESH_PX_PARAM);
}

uint32_t mesh_ctx_sms(const mesh_worker_ctx *ctx)
{
    (void)ctx;
    return mesh_mailbox_get(mesh_sdk.box, MESH_H_SMS);
}

uint32_t mesh_ctx_system(const mesh_worker_ctx *ctx)
{
    (void)ctx;
    return mesh_mailbox_get(mesh_sdk.box, MESH_H_PEER);
}

uint32_t mesh_ctx_systems(const mesh_worker_ctx *ctx)
{
    (void)ctx;
    return mesh_mailbox_get(mesh_sdk.box, MESH_H_SYSTEMS);
}

uint32_t mesh_ctx_peer_mode(const mesh_worker_ctx *ctx)
{
    (void)ctx;
    return entry_word(MESH_PT_PEER);
}

/* On a GPU a node is many lanes with one leader. Here it is one thread. */
uint32_t mesh_ctx_lane(const mesh_worker_ctx *ctx)
{
    (void)ctx;
    return 0;
}

bool mesh_ctx_leader(const mesh_worker_ctx *ctx)
{
    (void)ctx;
    return true;
}

uint64_t mesh_ctx_host_ns(const mesh_worker_ctx *ctx)
{
    (void)ctx;
    return clock_now();
}

static uint64_t rotate_left(uint64_t x, int bits)
{
    return x << bits | x >> (64 - bits);
}

/* xoshiro256**, by Blackman and Vigna. */
uint64_t mesh_ctx_rand(const mesh_worker_ctx *ctx)
{
    struct task *task = ctx->task;
    uint64_t *s = task->generator;

    for (int i = 0; i < 4 && !task->seeded; i++)
        s[i] = seed_next(&task->seed);
    task->seeded = true;

    uint64_t drawn = rotate_left(s[1] * 5, 7) * 9;
    uint64_t shifted = s[1] << 17;
    s[2] ^= s[0];
    s[3] ^= s[1];
    s[1] ^= s[2];
    s[0] ^= s[3];
    s[2] ^= shifted;
    s[3] = rotate_left(s[3], 45);
    return drawn;
}

mesh_view mesh_ctx_view(const mesh_worker_ctx *ctx)
{
    return view_of(ctx, mesh_sdk.view, entry_word(MESH_PT_VIEW_BYTES), VIEW_OWN);
}

uint32_t mesh_ctx_view_len(const mesh_worker_ctx *ctx)
{
    return mesh_ctx_view(ctx).len;
}

uint8_t mesh_ctx_view_u8(const mesh_worker_ctx *ctx, uint32_t off)
{
    return mesh_view_u8(mesh_ctx_view(ctx), off);
}

uint32_t mesh_ctx_view_u32(const mesh_worker_ctx *ctx, uint32_t off)
{
    return mesh_view_u32(mesh_ctx_view(ctx), off);
}

uint64_t mesh_ctx_view_u64(const mesh_worker_ctx *ctx, uint32_t off)
{
    return mesh_view_u64(mesh_ctx_view(ctx), off);
}

float mesh_ctx_view_f32(const mesh_worker_ctx *ctx, uint32_t off)
{
    return mesh_view_f32(mesh_ctx_view(ctx), off);
}

void mesh_ctx_set_u8(const mesh_worker_ctx *ctx, uint32_t off, uint8_t x)
{
    mesh_view_set_u8(mesh_ctx_view(ctx), off, x);
}

void mesh_ctx_set_u32(const mesh_worker_ctx *ctx, uint32_t off, uint32_t x)
{
    mesh_view_set_u32(mesh_ctx_view(ctx), off, x);
}

void mesh_ctx_set_u64(const mesh_worker_ctx *ctx, uint32_t off, uint64_t x)
{
    mesh_view_set_u64(mesh_ctx_view(ctx), off, x);
}

void mesh_ctx_set_f32(const mesh_worker_ctx *ctx, uint32_t off, float x)
{
    mesh_view_set_f32(mesh_ctx_view(ctx), off, x);
}

mesh_view mesh_ctx_scratch_view(const mesh_worker_ctx *ctx)
{
    return view_of(ctx, mesh_sdk.scratch, mesh_sdk.files.limits.scratch_bytes, VIEW_OWN);
}

uint32_t mesh_ctx_scratch_bytes(const mesh_worker_ctx *ctx)
{
    return mesh_ctx_scratch_view(ctx).len;
}

uint8_t *mesh_ctx_scratch_ptr(const mesh_worker_ctx *ctx, uint32_t *len)
{
    if (len)
        *len = mesh_ctx_scratch_bytes(ctx);
    return mesh_sdk.scratch;
}

mesh_view mesh_ctx_shared_view(const mesh_worker_ctx *ctx)
{
    return view_of(ctx, ctx->shared, ext_word(MESH_PX_SHARED), VIEW_SHARED);
}

uint32_t mesh_ctx_shared_len(const mesh_worker_ctx *ctx)
{
    return mesh_ctx_shared_view(ctx).len;
}

void mesh_ctx_count(const mesh_worker_ctx *ctx, uint32_t i, uint32_t n)
{
    (void)ctx;
    if (i < MESH_COUNTERS)
        mesh_mailbox_fetch_add(mesh_sdk.ring.control, MESH_P_COUNTERS + 4 * i, n);
}

uint32_t mesh_ctx_counter(const mesh_worker_ctx *ctx, uint32_t i)
{
    (void)ctx;
    return i < MESH_COUNTERS ? mesh_mailbox_get(mesh_sdk.ring.control, MESH_P_COUNTERS + 4 * i) : 0;
}

uint32_t mesh_ctx_input_pending(const mesh_worker_ctx *ctx)
{
    (void)ctx;
    return mesh_input_pending(&mesh_sdk.input);
}

bool mesh_ctx_input_pop(const mesh_worker_ctx *ctx, uint8_t *byte)
{
    (void)ctx;
    return mesh_input_pop(&mesh_sdk.input, byte);
}
