/* The commands that carry data to a program, or from it. */
#include "base/array.h"
#include "daemon/control/commands.h"

#include <inttypes.h>
#include <mesh/abi/ops.h>
#include <stdlib.h>
#include <string.h>

/* A program answers all its calls before it is unloaded, so this never outlives it. */
struct socket_call {
    struct call call;
    struct request *request;
    struct program *program;
    uint8_t body[];
};

static void on_answer(struct call *call, const struct verdict *verdict)
{
    struct socket_call *pending = CONTAINER_OF(call, struct socket_call, call);
    Meshpb__Route route = command_route(pending->program);

    /* A caller that came before the worker was ready learns here that it can go direct. */
    if (call->kind == CALL_TASK || verdict->status == MESHPB__STATUS__MOVED)
        pending->request->route = &route;
    if (call->kind == CALL_JOB && verdict->status == MESHPB__STATUS__MOVED)
        request_give_verdict(
            pending->request,
            &(struct verdict){.status = MESHPB__STATUS__NOT_RUNNING,
                              .started = verdict->started,
                              .message = "since an upgrade it takes no such item"});
    else
        request_give_verdict(pending->request, verdict);
    free(pending);
}

static bool abandon_call(struct request *request)
{
    struct socket_call *pending = request->work;
    bool started = dispatch_abandon(&pending->program->dispatch, &pending->call);

    free(pending);
    return started;
}

static void submit(struct request *request, struct program *program, struct call call)
{
    if (!program_is_active(program)) {
        struct verdict refusal = program_refusal(program);

        request_give_verdict(request, &refusal);
        return;
    }
    if (!dispatch_has_room(&program->dispatch, call.len)) {
        request_fail(request, MESHPB__STATUS__BUSY,
                     "its queue is full: the limit is %d calls or %d bytes", DISPATCH_MAX_CALLS,
                     DISPATCH_MAX_BYTES);
        return;
    }
    struct socket_call *pending = malloc(sizeof *pending + call.len);
    if (!pending) {
        request_fail(request, MESHPB__STATUS__BUSY, "out of memory");
        return;
    }
    *pending = (struct socket_call){call, request, program};
    if (call.len > 0)
        memcpy(pending->body, call.body, call.len);
    pending->call.body = pending->body;
    pending->call.tries = request->tries;
    pending->call.limit_ms = request->limit_ms;
    pending->call.caller = request->peer->caller;
    pending->call.answer = on_answer;
    request_set_work(request, pending, abandon_call);
    dispatch_submit(&program->dispatch, &pending->call);
    program_touch(program);
}

void command_cancel(struct request *request, const struct arguments *arguments)
{
    struct request *other;

    LIST_FOREACH (other, &request->peer->requests, of_peer) {
        if (other != request && other->id == arguments->message->cursor) {
            if (other->outcomes)
                outcomes_count_cancelled(other->outcomes);
            other->outcomes = NULL;
            request_time_out(other);
            break;
        }
    }
    request_done(request);
}

void command_task(struct request *request, const struct arguments *arguments)
{
    const Meshpb__Request *message = arguments->message;
    struct program *program = arguments->program;

    request->outcomes = &program->outcomes;
    if (message->op == MESH_OP_INIT)
        request_fail(
            request, MESHPB__STATUS__DENIED,
            "op 1 is OP_INIT, which only the supervisor sends; meshadm reset-view runs it again");
    else if (message->op == MESH_OP_JOB && dispatch_largest_item(program->pool->manifest) > 0)
        request_fail(request, MESHPB__STATUS__DENIED,
                     "op 254 is OP_JOB, which needs a whole item; meshadm map --range sends those");
    else if (message->op == MESH_OP_REQ && manifest_has_window(program->pool->manifest))
        /* An empty request, or the worker would take another caller's from the window. */
        submit(
            request, program,
            (struct call){
                .kind = CALL_REQUEST, .op = MESH_OP_REQ, .arg = message->arg, .result_only = true});
    else
        submit(request, program,
               (struct call){.kind = CALL_TASK, .op = message->op, .arg = message->arg});
}

/* A client sends only the length of what no frame could hold, to hear the real limit. */
static bool fits(const struct arguments *arguments, uint32_t limit)
{
    return arguments->message->length == arguments->payload_len && arguments->payload_len <= limit;
}

/* A caller that cannot read as fast as we answer should be told to wait, not hung up on. */
static bool has_room_for_responses(const struct peer *peer, uint32_t response_len)
{
    uint64_t most = peer->out.len + (uint64_t)peer->request_count * response_len;
    bool alone = peer->request_count == 1 && peer->out.len == 0;

    /* The other half is for framing and small replies. */
    return alone || most <= PEER_MAX_UNREAD_BYTES / 2;
}

static void refuse_for_responses(struct request *request)
{
    request_fail(request, MESHPB__STATUS__BUSY,
                 "this connection has too many calls open: the limit is %d bytes of responses",
                 PEER_MAX_UNREAD_BYTES / 2);
}

/* Only an upgrade makes a caller take the wrong path. It gets its bytes back, and the right one. */
static void send_back(struct request *request, const struct program *program,
                      const struct arguments *arguments)
{
    Meshpb__Route route = command_route(program);

    request->route = &route;
    if (arguments->message->length != arguments->payload_len) {
        request_fail(request, MESHPB__STATUS__BUSY,
                     "an upgrade changed how it takes requests; try again");
        return;
    }
    request_give_verdict(
        request, &(struct verdict){.status = MESHPB__STATUS__MOVED,
                                   .tries = request->tries,
                                   .data = arguments->payload,
                                   .len = arguments->payload_len,
                                   .message = "its requests travel on task pages, which this "
                                              "libmesh-client is too old to use; upgrade it and "
                                              "restart the caller, or rebuild a caller that has "
                                              "it built in"});
}

void command_call(struct request *request, const struct arguments *arguments)
{
    struct program *program = arguments->program;
    const struct manifest *manifest = program->pool->manifest;

    request->outcomes = &program->outcomes;
    if (pool_pages_requests(program->pool) && arguments->message->length > manifest->request_bytes)
        request_fail(request, MESHPB__STATUS__TOO_LARGE,
                     "the request is larger than its limit of %u bytes", manifest->request_bytes);
    else if (pool_pages_requests(program->pool))
        send_back(request, program, arguments);
    else if (!manifest_has_window(manifest))
        request_fail(request, MESHPB__STATUS__FAILED,
                     "it takes only tasks: its manifest has neither `request` nor `request_bytes`");
    else if (!fits(arguments, manifest->request.len))
        request_fail(request, MESHPB__STATUS__TOO_LARGE,
                     "the request is larger than its limit of %u bytes", manifest->request.len);
    else if (!has_room_for_responses(request->peer, manifest->response.len))
        refuse_for_responses(request);
    else
        submit(request, program,
               (struct call){.kind = CALL_REQUEST,
                             .op = MESH_OP_REQ,
                             .arg = arguments->message->arg,
                             .body = arguments->payload,
                             .len = arguments->payload_len,
                             .yields = arguments->message->yields});
}

void command_job(struct request *request, const struct arguments *arguments)
{
    struct program *program = arguments->program;
    uint64_t item = arguments->message->item;
    const struct manifest *manifest = program->pool->manifest;

    request->outcomes = &program->outcomes;
    if (dispatch_largest_item(manifest) == 0)
        request_fail(request, MESHPB__STATUS__DENIED,
                     "it takes no job items: its manifest lacks policy = \"job\"");
    else if (item > dispatch_largest_item(manifest))
        request_fail(request, MESHPB__STATUS__TOO_LARGE,
                     "items above %u need `job_base` in its manifest", UINT32_MAX);
    else if (!has_room_for_responses(request->peer, manifest->job_payload.record_bytes))
        refuse_for_responses(request);
    else
        submit(request, program,
               (struct call){
                   .kind = CALL_JOB, .op = MESH_OP_JOB, .arg = (uint32_t)item, .item = item});
}

void command_input(struct request *request, const struct arguments *arguments)
{
    struct program *program = arguments->program;
    uint32_t size = program->slot->manifest->input.len, room = slot_input_room(program->slot);

    if (size == 0) {
        request_fail(request, MESHPB__STATUS__FAILED,
                     "it has no input queue: its manifest has no `input` key");
    } else if (program->upgrade.swap.made && !program->upgrade.swap.keeps_view) {
        request_fail(request, MESHPB__STATUS__BUSY,
                     "an upgrade is replacing its view; nothing was written, so try again");
    } else if (!fits(arguments, size)) {
        request_fail(request, MESHPB__STATUS__TOO_LARGE,
                     "the input is larger than the queue's limit of %u bytes; nothing was written",
                     size);
    } else if (arguments->payload_len > room) {
        request_fail(request, MESHPB__STATUS__BUSY,
                     "the input queue is full: %u of its %u bytes are free, and the input has %zu; "
                     "nothing was written",
                     room, size, arguments->payload_len);
    } else {
        slot_write_input(program->slot, arguments->payload, (uint32_t)arguments->payload_len);
        request_done(request);
    }
}

void command_peek(struct request *request, const struct arguments *arguments)
{
    uint64_t off = arguments->message->offset, len = arguments->message->length;
    struct program *program = arguments->program;
    Meshpb__Reply reply = MESHPB__REPLY__INIT;
    uint32_t size = program->slot->manifest->view_bytes;

    if (off > size || len > size - off)
        request_fail(request, MESHPB__STATUS__FAILED,
                     "%" PRIu64 " bytes at offset %" PRIu64 " do not fit in its view of %u bytes",
                     len, off, size);
    else
        request_reply(request, &reply, slot_view(program->slot).base + off, len);
}
