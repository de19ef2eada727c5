/* The choice of a path for each call, which is made again if an upgrade changes the way. */
#include "client-sdk/internal.h"

#include <mesh/abi/ops.h>
#include <stdlib.h>

/* Each move takes an upgrade, so this many means a path that we cannot follow. */
enum {
    MOST_MOVES = 16
};

static bool goes_direct(const mesh_client *client, const struct order *order)
{
    /* Only the supervisor may touch a window or a job's records, and it has the words to refuse. */
    if (order->op == MESH_OP_REQ)
        return client->direct_requests;
    return client->direct_tasks && order->op != MESH_OP_INIT && order->op != MESH_OP_JOB;
}

/* Makes sure of a live session or link, whichever the order needs, reconnecting if it must. */
mesh_status mesh_route_find(mesh_client *client, const struct order *order)
{
    mesh_direct_check_session(client);
    if (client->session && goes_direct(client, order))
        return MESH_CALL_OK;
    /* What no frame holds cannot be sent back to us, so its route has to be fresh. */
    if (order->len > FRAME_MAX_PAYLOAD && TAILQ_EMPTY(&client->relayed))
        mesh_relay_close(client, MESH_CALL_DISCONNECTED, "");

    mesh_status status = mesh_relay_connect(client, order->deadline);
    if (status != MESH_CALL_OK || !goes_direct(client, order) || client->session)
        return status;
    status = mesh_session_open(client, order->deadline);
    /* The lease brings the latest route, and the session may have taken over our link. */
    return status == MESH_CALL_OK && !goes_direct(client, order)
               ? mesh_relay_connect(client, order->deadline)
               : status;
}

static void send_once(mesh_client *client, struct call *call)
{
    mesh_status status = mesh_route_find(client, &call->order);

    if (status != MESH_CALL_OK)
        mesh_call_end(client, call, status, false, "%s", client->link.error);
    else if (goes_direct(client, &call->order))
        mesh_direct_start(client, call);
    else
        mesh_relay_start(client, call);
}

/* The request is in the call's old page or its old reply, so those outlast every try. */
static void resend(mesh_client *client, struct call *call)
{
    struct leased_page *old_page = call->page;
    void *old_reply = call->owned;
    const char *why = call->reply.message;

    call->page = NULL;
    call->owned = NULL;
    call->has_asked_way = false;
    call->started_before |= call->reply.started;
    do {
        free(call->owned);
        call->owned = NULL;
        call->reply =
            (mesh_reply){.data = (const uint8_t *)"", .message = "", .id = call->reply.id};
        client->now = clock_now();
        /* The supervisor would start it before it looked at the time. */
        if (client->now >= call->order.deadline)
            mesh_call_end(client, call, MESH_CALL_TIMED_OUT, false, "timed out in the queue");
        else if (++call->moves > MOST_MOVES)
            mesh_call_end(client, call, MESH_CALL_FAILED, false, "%s", why);
        else
            send_once(client, call);
    } while (call->list == &client->moved);
    if (old_page)
        mesh_session_put(old_page);
    free(old_reply);
}

/* At once and again if need be, since the request is in memory that its user will want back. */
void mesh_route_send(mesh_client *client, struct call *call)
{
    send_once(client, call);
    if (call->list == &client->moved)
        resend(client, call);
}

/* Does what sending would wait for, but gives a supervisor that has just answered only its grace.
 */
static bool way_is_ready(mesh_client *client, const struct call *call)
{
    struct order order = call->order;
    struct leased_page *page = NULL;

    order.deadline = client->now = clock_now();
    mesh_status status = mesh_route_find(client, &order);
    if (status == MESH_CALL_OK && goes_direct(client, &order))
        status = mesh_session_take(client, order.deadline, &page);
    if (page)
        mesh_session_put(page);
    return status != MESH_CALL_TIMED_OUT || client->now >= call->order.deadline;
}

void mesh_route_resend_moved(mesh_client *client)
{
    bool is_paused = false;

    if (TAILQ_EMPTY(&client->moved))
        return;
    for (struct call *call; (call = TAILQ_FIRST(&client->moved));) {
        is_paused = is_paused || (call->has_asked_way && !way_is_ready(client, call));
        if ((call->has_asked_way && !is_paused) || !mesh_relay_ask_way(client, call))
            resend(client, call);
    }
    mesh_poller_arm(client);
}
