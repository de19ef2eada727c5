#include "worker-sdk/emit.h"

#include "worker-sdk/page_call.h"

#include <stdlib.h>
#include <string.h>

#define TOO_MUCH  "its pieces are larger than its response may be; call it as a stream"
#define TOO_LARGE "a piece is larger than both response_bytes and 16 MiB"

static bool cut(struct emission *emission, const char *trouble)
{
    emission->has_begun = emission->is_cut = true;
    emission->trouble = trouble;
    return false;
}

bool mesh_sdk_cut_emission(const mesh_worker_ctx *ctx, const char *trouble)
{
    return cut(&ctx->task->emission, trouble);
}

static bool open_stream(struct page_calls *calls, struct emission *emission)
{
    struct page *bell_page = page_bell(calls->claim.file, calls->claim.page);
    uint8_t *ring = mesh_maps_ring(&calls->maps, &calls->claim);

    emission->writer = (struct stream_writer){.ring = page_ring(calls->claim.page, ring),
                                              .reader_waits = &bell_page->waiting,
                                              .reader_bell = &bell_page->rings};
    return ring || cut(emission, EMIT_NO_ROOM);
}

/* A keeper's child has been given its ring, and its keeper tells the host. */
static bool begin(const mesh_worker_ctx *ctx)
{
    struct task *task = ctx->task;

    task->emission.has_begun = true;
    if (task->unwanted || !mesh_sdk.files.tasks)
        return true;
    STORE_ORDERED(&mesh_sdk.files.tasks->node_words[ctx->node].has_emitted, 1);
    return !task->claim || !(ctx->calls->flags & PAGE_IS_STREAM) ||
           open_stream(ctx->calls, &task->emission);
}

static bool join(struct emission *emission, const void *bytes, size_t len, size_t limit)
{
    if (len > limit - emission->joined_len)
        return cut(emission, TOO_MUCH);

    size_t needed = emission->joined_len + len;
    if (needed > emission->joined_capacity) {
        size_t capacity = needed < limit / 2 ? 2 * needed : limit;
        uint8_t *joined = realloc(emission->joined, capacity);

        if (!joined)
            return cut(emission, EMIT_NO_ROOM);
        emission->joined = joined;
        emission->joined_capacity = capacity;
    }
    if (len > 0)
        memcpy(emission->joined + emission->joined_len, bytes, len);
    emission->joined_len = needed;
    return true;
}

static bool is_wanted(const void *ctx)
{
    return !mesh_ctx_cancelled(ctx);
}

bool mesh_ctx_emit(const mesh_worker_ctx *ctx, const void *bytes, size_t len)
{
    struct emission *emission = &ctx->task->emission;

    /* Nobody awaits a response to any other op, and the window may be another call's. */
    if (ctx->task->op != MESH_OP_REQ)
        return is_wanted(ctx);
    if (emission->is_cut || (!emission->has_begun && !begin(ctx)))
        return false;
    if (!is_wanted(ctx))
        return cut(emission, NULL);
    if (!emission->writer.ring.bytes)
        return join(emission, bytes, len, mesh_ctx_response(ctx).len);
    if (len > stream_largest_piece(mesh_sdk.files.limits.response_bytes))
        return cut(emission, TOO_LARGE);
    return mesh_stream_write(&emission->writer, bytes, len, is_wanted, ctx) || cut(emission, NULL);
}

/* What the task has responded with comes after its pieces. */
static void respond(const mesh_worker_ctx *ctx, struct emission *emission)
{
    mesh_view response = mesh_ctx_response(ctx);
    size_t own = ctx->task->response_len, joined = emission->joined_len;

    if (own > response.len - joined) {
        cut(emission, TOO_MUCH);
        return;
    }
    if (joined > 0) {
        memmove(response.base + joined, response.base, own);
        memcpy(response.base, emission->joined, joined);
    }
    mesh_ctx_respond(ctx, (uint32_t)(joined + own));
}

void mesh_sdk_end_emission(const mesh_worker_ctx *ctx)
{
    struct task *task = ctx->task;
    struct emission *emission = &task->emission;

    if (!emission->is_cut && !task->failed)
        respond(ctx, emission);
    if (emission->trouble)
        mesh_ctx_fail(ctx, "%s", emission->trouble);
    if (emission->is_cut)
        STORE_RELAXED(&task->cancelled, !emission->trouble);
    free(emission->joined);
    *emission = (struct emission){0};
}
