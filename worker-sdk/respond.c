/* A task's request, and its answer: in the view's window, or on a task page. */
#include "abi/clock.h"
#include "worker-sdk/sdk.h"

#include <mesh/abi/fault.h>
#include <stdarg.h>
#include <stdio.h>

mesh_view mesh_ctx_request(const mesh_worker_ctx *ctx)
{
    if (!mesh_sdk_uses_window())
        return view_of(ctx, ctx->task->request, ctx->task->request_len, VIEW_OWN);

    uint32_t len = mesh_mailbox_get(mesh_sdk.ring.control, MESH_P_REQ_LEN);
    uint32_t max = entry_word(MESH_PT_REQ_MAX);
    return view_of(ctx, mesh_sdk.view + entry_word(MESH_PT_REQ_OFF), len < max ? len : max,
                   VIEW_OWN);
}

static inline mesh_view response_of(const mesh_worker_ctx *ctx)
{
    if (!mesh_sdk_uses_window())
        return view_of(ctx, ctx->task->response, ctx->task->response_max, VIEW_RESPONSE);
    return view_of(ctx, mesh_sdk.view + entry_word(MESH_PT_RESP_OFF), entry_word(MESH_PT_RESP_MAX),
                   VIEW_RESPONSE);
}

mesh_view mesh_ctx_response(const mesh_worker_ctx *ctx)
{
    return response_of(ctx);
}

void mesh_ctx_respond(const mesh_worker_ctx *ctx, uint32_t len)
{
    mesh_mailbox control = mesh_sdk.ring.control;
    uint32_t max = response_of(ctx).len;

    if (len > max) {
        mesh_sdk_tell_overrun(len);
        mesh_sdk_fault(ctx->node, MESH_FAULT_RESP_BOUNDS, len);
        len = max;
    }
    if (mesh_sdk_uses_window()) {
        mesh_mailbox_set(control, MESH_P_RESP_LEN, len);
        mesh_mailbox_publish64(control, MESH_P_RESP_SEQ,
                               mesh_mailbox_get64(control, MESH_P_REQ_SEQ));
    }
    ctx->task->responded = true;
    ctx->task->response_len = len;
}

void mesh_ctx_fail(const mesh_worker_ctx *ctx, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(ctx->task->message, TASK_MESSAGE_BYTES, format, args);
    va_end(args);
    ctx->task->failed = true;
}

/* The clock would take longer than the rest of a small piece. */
static bool is_wanted(const struct page_claim *claim)
{
    bool has_deadline = LOAD_RELAXED(&claim->page->deadline) != CLOCK_NEVER;

    return mesh_page_is_wanted(claim->page, claim->state, has_deadline ? clock_now() : 0);
}

bool mesh_ctx_cancelled(const mesh_worker_ctx *ctx)
{
    struct task *task = ctx->task;
    const struct page_claim *claim = task->claim;

    if (task->unwanted ? LOAD_RELAXED(task->unwanted) != 0
        : claim        ? !is_wanted(claim)
                       : mesh_tickets_is_cancelled(&mesh_sdk.ring, task->ticket))
        STORE_RELAXED(&task->cancelled, true);
    return LOAD_RELAXED(&task->cancelled);
}
