#include "client-sdk/internal.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void mesh_call_move(struct call *call, struct call_list *list)
{
    if (call->list)
        TAILQ_REMOVE(call->list, call, link);
    if (list)
        TAILQ_INSERT_TAIL(list, call, link);
    call->list = list;
}

void mesh_call_end(mesh_client *client, struct call *call, mesh_status status, bool started,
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
    mesh_call_move(call, status == CALL_MOVED ? &client->moved : &client->ended);
}

void mesh_call_recycle(mesh_client *client, struct call *call)
{
    if (call->page)
        mesh_session_put(call->page);
    if (call->owned)
        free(call->owned);
    call->page = NULL;
    call->owned = NULL;
    /* At the front, to be used again while it is still in the cache. */
    mesh_call_move(call, NULL);
    TAILQ_INSERT_HEAD(&client->unused, call, link);
    call->list = &client->unused;
}
