#include "worker-sdk/page_call.h"

#include "abi/clock.h"
#include "abi/out_of_line.h"

#include <stdio.h>
#include <stdlib.h>

#define NO_ROOM "the worker has no memory or address space left for the call"

void mesh_sdk_open_calls(mesh_worker_ctx *ctx)
{
    if (!(ctx->calls = calloc(1, sizeof *ctx->calls)))
        mesh_worker_panic("cannot allocate memory for node %u", ctx->node);
    ctx->calls->tally = &mesh_sdk.files.tasks->tallies[ctx->node];
    mesh_maps_open(&ctx->calls->maps, &mesh_sdk.files, ctx->node, mesh_sdk.run.node_count);
}

void mesh_sdk_close_calls(mesh_worker_ctx *ctx)
{
    mesh_request_room_close(&ctx->calls->request);
    mesh_response_room_close(&ctx->calls->response);
    mesh_maps_close(&ctx->calls->maps);
    free(ctx->calls);
    ctx->calls = NULL;
}

/* The verdict that its caller has, which is not ours if that came too late. */
static inline uint32_t verdict_of(const struct page_calls *calls, const struct task *task,
                                  uint32_t ours)
{
    const struct page_claim *claim = &calls->claim;

    if (LOAD_RELAXED(&claim->page->state) != claim->state) /* it has passed its limit */
        return PAGE_TIMED_OUT;
    if (LOAD_RELAXED(&task->cancelled) || LOAD_RELAXED(&claim->page->flags) & PAGE_WAS_LEFT)
        return clock_now() > calls->deadline ? PAGE_TIMED_OUT : TALLY_CANCELLED;
    return ours;
}

/* The count comes first, so that whoever has the verdict finds it counted. */
static inline struct page *give_verdict(const mesh_worker_ctx *ctx, uint32_t status)
{
    struct page_calls *calls = ctx->calls;
    struct page *page = calls->claim.page;
    uint32_t verdict = verdict_of(calls, ctx->task, status);

    if (verdict == PAGE_FAILED)
        tally_note_failure(&calls->tally->failure, clock_now(), page->error.message);
    tally_add(&calls->tally->counts.verdicts[verdict], 1);
    return mesh_page_end(calls->claim.file, page, calls->claim.state,
                         status == PAGE_OK ? PAGE_ACCEPTED : PAGE_ERROR);
}

static void let_go(struct page_calls *calls, struct page *bell_page)
{
    mesh_page_tell(bell_page);
    mesh_pages_let_go(&calls->maps.finder);
    calls->maps.pinned = 0;
}

/* Returns the status. A message of NULL is the one that is there already. */
OUT_OF_LINE static uint32_t fail(const mesh_worker_ctx *ctx, uint32_t status, bool started,
                                 const char *message)
{
    struct page_error *error = &ctx->calls->claim.page->error;

    error->status = status;
    error->started = started || page_was_retried(ctx->calls->claim.state);
    error->signal = 0;
    error->cause = 0;
    error->crash_id = 0;
    if (message)
        snprintf(error->message, sizeof error->message, "%s", message);
    return status;
}

OUT_OF_LINE static bool refuse(const mesh_worker_ctx *ctx, uint32_t status, const char *message)
{
    let_go(ctx->calls, give_verdict(ctx, fail(ctx, status, false, message)));
    return false;
}

/* Returns what is wrong, if anything. */
static const char *find_payloads(struct page_calls *calls, struct task *task)
{
    const struct task_limits *limits = &mesh_sdk.files.limits;
    const struct page_claim *claim = &calls->claim;
    uint32_t len = calls->flags & PAGE_IS_REQUEST ? LOAD_RELAXED(&claim->page->request_len) : 0;
    bool in_area = calls->flags & PAGE_REQUEST_IN_AREA;

    if (len > limits->request_bytes || (!in_area && len > PAGE_SMALL_BYTES) ||
        (in_area && limits->request_bytes <= PAGE_SMALL_BYTES))
        return "the request is longer than request_bytes";
    if (mesh_sdk_uses_window())
        return NULL;
    task->request = mesh_request_room_fill(&calls->request, &calls->maps, claim, len, in_area);
    task->request_len = len;
    task->response = mesh_response_room_open(&calls->response, &calls->maps, claim);
    task->response_max = limits->response_bytes;
    return task->request && task->response ? NULL : NO_ROOM;
}

/*
 * Our library leaves these to the supervisor, but a caller can write any op on its page. The window
 * may hold another user's request.
 */
static const char *refuse_op(uint32_t op)
{
    if (op == MESH_OP_INIT)
        return "callers may not send OP_INIT";
    if (op == MESH_OP_JOB)
        return "callers may not send OP_JOB on a task page";
    if (op == MESH_OP_REQ && mesh_sdk_uses_window())
        return "callers may not send OP_REQ on a task page, unless it has request_bytes";
    return NULL;
}

bool mesh_sdk_begin_call(const mesh_worker_ctx *ctx, bool back_to_back)
{
    struct page_calls *calls = ctx->calls;
    struct page *page = calls->claim.page;
    struct task *task = ctx->task;
    uint64_t deadline = calls->deadline = LOAD_RELAXED(&page->deadline);
    uint32_t limit_ms = LOAD_RELAXED(&page->limit_ms);
    /* For the records alone, the last task's end will do. */
    uint64_t now = back_to_back && deadline == CLOCK_NEVER && limit_ms == 0
                       ? task->end
                       : quick_clock_now(&task->clock, task->end);

    calls->maps.pinned = calls->claim.serial;
    calls->op = LOAD_RELAXED(&page->op);
    calls->arg = LOAD_RELAXED(&page->arg);
    calls->flags = LOAD_RELAXED(&page->flags);
    if (mesh_sdk_uses_window()) /* so its file has no rings */
        calls->flags &= ~(uint32_t)PAGE_IS_STREAM;
    calls->callers_cpu = LOAD_RELAXED(&page->cpu);
    calls->stamp = LOAD_RELAXED(&page->stamp);
    mesh_sdk_begin_task(task, page_ticket(calls->claim.index, calls->claim.state),
                        LOAD_RELAXED(&page->seed), now);
    task->claim = &calls->claim;
    task->message = page->error.message;
    if (mesh_pages_announce(&calls->maps.finder, now, limit_ms))
        mesh_sdk_wake_host();

    /* Its caller is paused or busy, or it would have withdrawn the call. */
    if (now > deadline)
        return refuse(ctx, PAGE_TIMED_OUT, "timed out in the queue");
    const char *problem = refuse_op(calls->op);
    if (!problem)
        problem = find_payloads(calls, task);
    return !problem || refuse(ctx, PAGE_FAILED, problem);
}

/* Leaves the answer on the page, and returns its status. */
static uint32_t judge(const mesh_worker_ctx *ctx, uint32_t result)
{
    struct page_calls *calls = ctx->calls;
    const struct task *task = ctx->task;
    struct page *page = calls->claim.page;
    bool is_request = calls->flags & PAGE_IS_REQUEST;
    uint32_t len = is_request ? task->response_len : 0;

    STORE_RELAXED(&page->result, result);
    STORE_RELAXED(&page->response_len, len);
    STORE_RELAXED(&page->cpu, task->cpu);
    if (!task->failed && result == MESH_R_BAD_OP)
        snprintf(page->error.message, sizeof page->error.message, TASK_UNKNOWN_OP, calls->op);

    if (LOAD_RELAXED(&task->cancelled)) /* so its answer may be only a part of one */
        return fail(ctx, PAGE_TIMED_OUT, true, "timed out, and its task was told to give up");
    if (task->failed || result == MESH_R_BAD_OP)
        return fail(ctx, PAGE_FAILED, true, NULL);
    if (is_request && !task->responded)
        return fail(ctx, PAGE_FAILED, true, TASK_NO_RESPONSE);
    if (task->response && !mesh_response_room_deliver(&calls->response, &calls->maps, &calls->claim,
                                                      task->response, len))
        return fail(ctx, PAGE_FAILED, true, NO_ROOM);
    return PAGE_OK;
}

static void record_call(const mesh_worker_ctx *ctx)
{
    const struct page_calls *calls = ctx->calls;

    mesh_sdk_record_task(ctx);
    mesh_mailbox_fetch_add(mesh_sdk.ring.control, MESH_P_DONE, 1);
    tally_times(&calls->tally->counts, calls->stamp, ctx->task->start, ctx->task->end);
}

/*
 * As a rule the records come before the answer, so that whoever has that finds them up to date. But
 * they are a fifth of a quick call, so then only a caller that sleeps has to wait for them.
 */
void mesh_sdk_answer_call(const mesh_worker_ctx *ctx, uint32_t result, bool is_quick)
{
    struct page_calls *calls = ctx->calls;

    STORE_RELAXED(&mesh_sdk.files.tasks->node_words[ctx->node].done, ++calls->done);
    if (!is_quick)
        record_call(ctx);
    struct page *bell_page = give_verdict(ctx, judge(ctx, result));
    if (is_quick)
        record_call(ctx);
    let_go(calls, bell_page);
    mesh_request_room_tidy(&calls->request);
    mesh_response_room_tidy(&calls->response, ctx->task->end - ctx->task->start);
}
