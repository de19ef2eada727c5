#include "client-sdk/call.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void mesh_calls_init(struct call_table *calls)
{
    TAILQ_INIT(&calls->unused);
    TAILQ_INIT(&calls->moved);
    TAILQ_INIT(&calls->ended);
}

struct call *mesh_calls_find(struct call_table *calls, uint64_t id)
{
    for (struct call *call = calls->slots; call < calls->slots + calls->slots_made; call++)
        if (call->reply.id == id && call->list && call->list != &calls->unused)
            return call;
    return NULL;
}

void mesh_calls_disown(struct call_table *calls, const char *why)
{
    for (struct call *call = calls->slots; call < calls->slots + calls->slots_made; call++) {
        if (!call->page || !call->list || call->owned)
            continue;
        mesh_call_clear_reply(call);
        mesh_call_end(calls, call, MESH_CALL_DISCONNECTED, true, "%s", why);
    }
}

void mesh_call_clear_reply(struct call *call)
{
    free(call->owned);
    call->owned = NULL;
    call->asked_route = false;
    call->started_before |= call->reply.started;
    call_empty_reply(&call->reply, call->reply.id);
}

void mesh_call_end(struct call_table *calls, struct call *call, mesh_status status, bool started,
                   const char *format, ...)
{
    char *message;
    va_list args;

    va_start(args, format);
    if (vasprintf(&message, format, args) < 0)
        message = NULL;
    va_end(args);
    free(call->owned);
    call->owned = message;
    call->reply.message = call->owned ? call->owned : mesh_status_name(status);
    call->reply.data = (const uint8_t *)"";
    call->reply.len = 0;
    call->reply.status = status;
    call->reply.started = started || call->started_before;
    call_move(call, status == CALL_MOVED ? &calls->moved : &calls->ended);
}

void mesh_call_recycle(struct call_table *calls, struct call *call)
{
    if (call->page)
        mesh_lease_put(call->page);
    if (call->owned)
        free(call->owned);
    if (call->reader.pieces.bytes)
        mesh_stream_free(&call->reader.pieces);
    call->page = NULL;
    call->owned = NULL;
    /* At the front, to be used again while it is still in the cache. */
    call_move(call, NULL);
    TAILQ_INSERT_HEAD(&calls->unused, call, link);
    call->list = &calls->unused;
}

const char *mesh_status_name(mesh_status status)
{
    static const char *const names[] = {
        [MESH_CALL_OK] = "ok",
        [MESH_CALL_FAILED] = "failed",
        [MESH_CALL_CRASHED] = "crashed",
        [MESH_CALL_INTERRUPTED] = "interrupted",
        [MESH_CALL_TIMED_OUT] = "timed_out",
        [MESH_CALL_NOT_RUNNING] = "not_running",
        [MESH_CALL_NO_PROGRAM] = "no_program",
        [MESH_CALL_TOO_LARGE] = "too_large",
        [MESH_CALL_BUSY] = "busy",
        [MESH_CALL_DENIED] = "denied",
        [MESH_CALL_DISCONNECTED] = "disconnected",
    };

    return (size_t)status < sizeof names / sizeof names[0] ? names[status] : "unknown";
}
