#include <mesh/client.h>

#include "abi/clock.h"
#include "proto/link.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_NAME = 64,
    OPEN_TIMEOUT_MS = 30000
};

struct mesh_client {
    struct link link;
    char *socket; /* the one that the first connection found, so that we never change supervisor */
    char program[LONGEST_NAME + 1];
    size_t request_limit;
    mesh_reply reply;
};

static _Thread_local char open_error[512];

static mesh_status finish(mesh_client *client, Meshpb__Status status, const mesh_reply **out)
{
    const struct link *link = &client->link;
    const Meshpb__Reply *reply = status == MESHPB__STATUS__OK ? link->reply : NULL;

    if (out)
        *out = &client->reply;
    if (!reply) {
        client->reply = (mesh_reply){
            .data = (const uint8_t *)"", .message = link->error, .started = link->sent};
        return (mesh_status)status;
    }
    client->reply = (mesh_reply){
        .data = link->payload,
        .len = link->payload_len,
        .result = reply->result,
        .message = reply->message,
        .signal = reply->signal,
        .crash_id = reply->crash_id,
        .started = reply->started,
    };
    return (mesh_status)reply->status;
}

static mesh_status ask(mesh_client *client, Meshpb__Request *request, const void *bytes, size_t len,
                       int timeout_ms, const mesh_reply **reply)
{
    uint64_t deadline = clock_after_ms(timeout_ms);
    Meshpb__Status status = MESHPB__STATUS__OK;
    struct link old = LINK_CLOSED;

    /* The old link is kept until the end, since `bytes` may be its last reply. */
    if (!mesh_link_alive(&client->link)) {
        old = client->link;
        client->link = LINK_CLOSED;
        status = mesh_link_open(&client->link, client->socket, deadline);
    }
    request->name = client->program;
    request->length = len;
    if (status == MESHPB__STATUS__OK)
        status = mesh_link_ask(&client->link, request, bytes, len <= FRAME_MAX_PAYLOAD ? len : 0,
                               deadline);
    mesh_link_close(&old);
    return finish(client, status, reply);
}

static mesh_status greet(mesh_client *client, int timeout_ms)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.command = MESHPB__COMMAND__OPEN;
    mesh_status status = ask(client, &request, NULL, 0, timeout_ms, NULL);
    if (status == MESH_CALL_OK)
        client->request_limit = client->link.reply->request_limit;
    else
        snprintf(open_error, sizeof open_error, "%s", client->reply.message);
    return status;
}

mesh_status mesh_client_open_within(mesh_client **out, const char *socket, const char *program,
                                    int timeout_ms)
{
    mesh_client *client = calloc(1, sizeof *client);
    mesh_status status = MESH_CALL_FAILED;

    *out = NULL;
    snprintf(open_error, sizeof open_error, "out of memory");
    if (!client)
        return status;
    client->link = LINK_CLOSED;
    snprintf(client->program, sizeof client->program, "%s", program ? program : "");
    client->socket = (char *)socket;
    status = greet(client, timeout_ms);
    client->socket = strdup(client->link.path);
    if (status == MESH_CALL_OK && client->socket) {
        open_error[0] = '\0';
        *out = client;
        return status;
    }
    mesh_client_close(client);
    return status == MESH_CALL_OK ? MESH_CALL_FAILED : status;
}

mesh_status mesh_client_open(mesh_client **client, const char *socket, const char *program)
{
    return mesh_client_open_within(client, socket, program, OPEN_TIMEOUT_MS);
}

const char *mesh_client_open_error(void)
{
    return open_error;
}

mesh_status mesh_client_call(mesh_client *client, uint32_t arg, const void *bytes, size_t len,
                             int timeout_ms, const mesh_reply **reply)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.command = MESHPB__COMMAND__CALL;
    request.arg = arg;
    return ask(client, &request, bytes, len, timeout_ms, reply);
}

mesh_status mesh_client_task(mesh_client *client, uint32_t op, uint32_t arg, int timeout_ms,
                             const mesh_reply **reply)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.command = MESHPB__COMMAND__TASK;
    request.op = op;
    request.arg = arg;
    return ask(client, &request, NULL, 0, timeout_ms, reply);
}

size_t mesh_client_request_limit(const mesh_client *client)
{
    return client->request_limit;
}

void mesh_client_close(mesh_client *client)
{
    if (!client)
        return;
    mesh_link_close(&client->link);
    free(client->socket);
    free(client);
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
