#include "bridge/batch_call.h"

#include "client-sdk/expire.h"
#include "remote/job.h"

enum {
    OPEN_MS = 2000,
    EXPIRE_MS = 500
};

static bool lose(struct batch_call *call, bool started, const char *why)
{
    call->reply =
        (mesh_reply){.status = MESH_CALL_DISCONNECTED, .started = started, .message = why};
    return false;
}

bool batch_call_request(struct batch_call *call, uint32_t arg, const void *bytes, size_t len)
{
    call->is_job = false;
    call->payload_len = 0;
    if (!call->client && mesh_client_open_within(&call->client, call->socket, call->program,
                                                 OPEN_MS) != MESH_CALL_OK)
        return lose(call, false, mesh_client_open_error());
    mesh_client_limit_tasks(call->client, call->limit_ms);
    mesh_client_submit_call(call->client, arg, bytes, len, -1);
    return true;
}

bool batch_call_job(struct batch_call *call, uint64_t item)
{
    call->is_job = true;
    call->payload_len = 0;
    if ((mesh_link_alive(&call->link) ||
         mesh_link_open(&call->link, call->socket, clock_after_ms(OPEN_MS)) ==
             MESHPB__STATUS__OK) &&
        remote_job_send(&call->link, call->program, item, call->limit_ms))
        return true;
    mesh_link_close(&call->link);
    return lose(call, false, "cannot reach the supervisor");
}

static bool wait_for_job(struct batch_call *call, uint64_t deadline)
{
    struct link *link = &call->link;

    if (mesh_link_receive(link, deadline) != MESHPB__STATUS__OK) {
        lose(call, link->sent, link->error);
        return link->broken;
    }
    call->reply = remote_job_verdict(link);
    call->payload = link->payload;
    call->payload_len = link->payload_len;
    return true;
}

bool batch_call_wait(struct batch_call *call, uint64_t deadline)
{
    if (call->is_job)
        return wait_for_job(call, deadline);

    const mesh_reply *reply = mesh_client_next(call->client, clock_ms_until(deadline));
    if (reply)
        call->reply = *reply;
    return reply != NULL;
}

bool batch_call_may_be_queued(const struct batch_call *call)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    uint64_t deadline = clock_after_ms(EXPIRE_MS);
    struct link link = LINK_CLOSED;

    request.command = MESHPB__COMMAND__STATUS;
    request.name = (char *)call->program;
    bool none_waits = mesh_link_open(&link, call->socket, deadline) == MESHPB__STATUS__OK &&
                      mesh_link_ask(&link, &request, NULL, 0, deadline) == MESHPB__STATUS__OK &&
                      link.reply->n_programs == 1 && link.reply->programs[0]->queued == 0;
    mesh_link_close(&link);
    return !none_waits;
}

static void expire_job(struct link *link, uint64_t deadline)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.command = MESHPB__COMMAND__CANCEL;
    request.cursor = link->last_id;
    mesh_link_send(link, &request, NULL, 0, deadline);
}

bool batch_call_expire(struct batch_call *call)
{
    uint64_t deadline = clock_after_ms(EXPIRE_MS);

    if (call->is_job)
        expire_job(&call->link, deadline);
    else
        mesh_client_expire_all(call->client);
    return batch_call_wait(call, deadline);
}

void batch_call_close(struct batch_call *call)
{
    mesh_client_close(call->client);
    call->client = NULL;
    mesh_link_close(&call->link);
}
