/* Calls that the supervisor relays: to plain workers, and through a request window. */
#include "client-sdk/internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FLUSH_GAP_NS (10 * NS_PER_MS)

static void end_unanswered(mesh_client *client, struct call *call, mesh_status status,
                           bool was_sent, const char *why)
{
    mesh_call_end(client, call, status, was_sent && !call->has_asked_way, "%s", why);
}

void mesh_relay_close(mesh_client *client, mesh_status status, const char *why)
{
    while (!TAILQ_EMPTY(&client->relayed))
        end_unanswered(client, TAILQ_FIRST(&client->relayed), status, client->link.sent, why);
    mesh_poller_forget_link(&client->poller);
    mesh_link_close(&client->link);
    client->has_cancelled = false;
}

void mesh_relay_learn(mesh_client *client, const Meshpb__Route *route)
{
    if (!route)
        return;
    bool understood = route->task_file_version == TASK_FILE_VERSION;
    client->request_limit = route->request_limit;
    client->direct_tasks = route->direct_tasks && understood;
    /* A reply may be older than our session, whose page file settles this until it moves. */
    if (!client->session)
        client->direct_requests = route->direct_requests && understood;
}

/* The message and the payload share one allocation. */
static void end_with_reply(mesh_client *client, struct call *call)
{
    const struct link *link = &client->link;
    const Meshpb__Reply *reply = link->reply;
    size_t message_size = strlen(reply->message) + 1;
    uint8_t *copy = malloc(link->payload_len + message_size);

    if (!copy) {
        mesh_call_end(client, call, MESH_CALL_FAILED, reply->started,
                      "out of memory for the reply");
        return;
    }
    memcpy(copy, link->payload, link->payload_len);
    memcpy(copy + link->payload_len, reply->message, message_size);
    call->owned = copy;
    call->reply = (mesh_reply){
        .data = copy,
        .len = link->payload_len,
        .result = reply->result,
        .message = (const char *)copy + link->payload_len,
        .signal = reply->signal,
        .crash_id = reply->crash_id,
        .started = reply->started || call->started_before,
        .status = (mesh_status)reply->status,
        .id = call->reply.id,
    };
    call->order.tries = reply->tries;
    call->order.bytes = copy;
    call->order.len = link->payload_len;
    mesh_call_move(call, call->reply.status == CALL_MOVED ? &client->moved : &client->ended);
}

static void deliver(mesh_client *client)
{
    struct call *call;

    mesh_relay_learn(client, client->link.reply->route);
    /* One that matches nothing is for a call that was given up. */
    TAILQ_FOREACH (call, &client->relayed, link) {
        if (call->request_id != client->link.reply->id)
            continue;
        if (call->has_asked_way)
            mesh_call_move(call, &client->moved);
        else
            end_with_reply(client, call);
        return;
    }
}

/* Waits for one reply at most until then, and takes any others that have come too. */
void mesh_relay_receive(mesh_client *client, uint64_t until)
{
    Meshpb__Status status = MESHPB__STATUS__TIMED_OUT;

    while (client->link.fd >= 0 &&
           (status = mesh_link_receive(&client->link, until)) == MESHPB__STATUS__OK) {
        deliver(client);
        if (TAILQ_EMPTY(&client->relayed))
            return;
        until = 0;
    }
    if (client->link.broken)
        mesh_relay_close(client,
                         status == MESHPB__STATUS__TIMED_OUT ? MESH_CALL_DISCONNECTED
                                                             : (mesh_status)status,
                         client->link.error);
}

static mesh_status greet(mesh_client *client, uint64_t deadline)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    struct link *link = &client->link;
    Meshpb__Status status = mesh_link_open(link, client->socket, deadline);

    request.command = MESHPB__COMMAND__OPEN;
    request.name = client->program;
    if (status == MESHPB__STATUS__OK)
        status = mesh_link_ask(link, &request, NULL, 0, deadline);
    if (status == MESHPB__STATUS__OK) {
        status = link->reply->status;
        snprintf(link->error, sizeof link->error, "%s", link->reply->message);
        mesh_relay_learn(client, link->reply->route);
    }
    return (mesh_status)status;
}

/* True if the link is still of use. */
static bool close_if_dead(mesh_client *client)
{
    if (mesh_link_alive(&client->link))
        return true;
    while (client->link.fd >= 0 && !TAILQ_EMPTY(&client->relayed))
        mesh_relay_receive(client, 0);
    mesh_relay_close(client, MESH_CALL_DISCONNECTED, client->link.error);
    return false;
}

/* The supervisor hangs up when it unloads a program, so only an upgrade makes a route stale. */
mesh_status mesh_relay_connect(mesh_client *client, uint64_t deadline)
{
    if (close_if_dead(client))
        return MESH_CALL_OK;

    mesh_status status = greet(client, deadline);
    if (status != MESH_CALL_OK)
        mesh_link_close(&client->link);
    return status;
}

static uint64_t last_moment(const struct call *call)
{
    return link_with_grace(call->order.deadline);
}

/*
 * The supervisor drops a client that lets too many replies pile up. Part of one means that it has
 * the rest at hand, so that is worth a short wait.
 */
static void take_waiting_replies(mesh_client *client, uint64_t deadline)
{
    uint64_t until = clock_earlier(deadline, client->now + LINK_GRACE_NS);

    if (!TAILQ_EMPTY(&client->relayed))
        mesh_relay_receive(client, 0);
    while (!TAILQ_EMPTY(&client->relayed) && client->link.in_end > client->link.in_start &&
           clock_now() < until)
        mesh_relay_receive(client, until);
}

/* A call that is alone can break its link, and so be sure that it never runs. */
static enum link_offer send_order(mesh_client *client, Meshpb__Request *request,
                                  const struct order *order)
{
    /* Of more than a frame holds we send only the length, and the supervisor names the limit. */
    size_t len = order->len <= FRAME_MAX_PAYLOAD ? order->len : 0;

    if (!TAILQ_EMPTY(&client->relayed))
        return mesh_link_offer(&client->link, request, order->bytes, len, order->deadline);
    return mesh_link_send(&client->link, request, order->bytes, len, order->deadline)
               ? LINK_SENT
               : LINK_NOT_SENT;
}

static void end_unsent(mesh_client *client, struct call *call, enum link_offer outcome)
{
    if (outcome == LINK_BACKLOGGED)
        mesh_relay_cancel(client, call);
    mesh_relay_receive(client, 0);
    mesh_status status =
        clock_now() >= call->order.deadline ? MESH_CALL_TIMED_OUT : MESH_CALL_DISCONNECTED;
    if (client->link.refusal != MESHPB__STATUS__OK)
        status = (mesh_status)client->link.refusal;
    mesh_call_end(client, call, status, outcome == LINK_BACKLOGGED, "%s", client->link.error);
}

void mesh_relay_start(mesh_client *client, struct call *call)
{
    const struct order *order = &call->order;
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    take_waiting_replies(client, order->deadline);
    request.command = order->is_request ? MESHPB__COMMAND__CALL : MESHPB__COMMAND__TASK;
    request.name = client->program;
    request.op = order->op;
    request.arg = order->arg;
    request.tries = order->tries;
    request.limit_ms = order->limit_ms;
    request.length = order->len;
    enum link_offer outcome = send_order(client, &request, order);
    call->request_id = request.id;
    if (outcome != LINK_SENT) {
        end_unsent(client, call, outcome);
        return;
    }
    mesh_call_move(call, &client->relayed);
    client->next_chore = clock_earlier(client->next_chore, last_moment(call));
}

/* The supervisor hangs up on a frame that stays unfinished. */
static void flush_backlog(mesh_client *client, uint64_t until)
{
    if (!mesh_link_flush(&client->link, until))
        client->next_chore = clock_earlier(client->next_chore, clock_now() + FLUSH_GAP_NS);
}

/* It waits for nothing: the supervisor may be paused, and the call is not all that its user has. */
bool mesh_relay_ask_way(mesh_client *client, struct call *call)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    if (!close_if_dead(client) &&
        mesh_link_open(&client->link, client->socket, 0) != MESHPB__STATUS__OK)
        return false;
    call->started_before |= call->reply.started;
    call->has_asked_way = true;
    request.command = MESHPB__COMMAND__OPEN;
    request.name = client->program;
    mesh_link_post(&client->link, &request);
    flush_backlog(client, 0);
    call->request_id = request.id;
    mesh_call_move(call, &client->relayed);
    client->next_chore = clock_earlier(client->next_chore, last_moment(call));
    return true;
}

static void cancel(mesh_client *client, const struct call *call, uint64_t until)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.command = MESHPB__COMMAND__CANCEL;
    request.cursor = call->request_id;
    client->has_cancelled = true;
    mesh_link_post(&client->link, &request);
    flush_backlog(client, until);
}

void mesh_relay_cancel(mesh_client *client, const struct call *call)
{
    /* Once the link has stuck, there is no use in waiting for each cancellation. */
    cancel(client, call, client->link.backlog ? 0 : clock_now() + LINK_GRACE_NS);
}

/* It may be we who are late, with a reply that came in time and is too large for the socket. */
static uint64_t wait_for_rest_of_reply(mesh_client *client)
{
    size_t held = client->link.in_end - client->link.in_start;

    if (held != client->unfinished_bytes)
        client->unfinished_until = client->now + LINK_GRACE_NS;
    client->unfinished_bytes = held;
    return held > 0 ? client->unfinished_until : 0;
}

void mesh_relay_chores(mesh_client *client)
{
    char why[sizeof client->link.path + 80];

    flush_backlog(client, 0);
    if (TAILQ_EMPTY(&client->relayed))
        return;
    mesh_relay_receive(client, 0);

    uint64_t not_before = wait_for_rest_of_reply(client);
    for (struct call *call = TAILQ_FIRST(&client->relayed), *next; call; call = next) {
        uint64_t due = last_moment(call) > not_before ? last_moment(call) : not_before;

        next = TAILQ_NEXT(call, link);
        if (client->now < due) {
            client->next_chore = clock_earlier(client->next_chore, due);
            continue;
        }
        cancel(client, call, 0);
        snprintf(why, sizeof why,
                 "timed out: the supervisor at %s does not answer; it may be paused",
                 client->link.path);
        end_unanswered(client, call, MESH_CALL_TIMED_OUT, true, why);
    }
}
