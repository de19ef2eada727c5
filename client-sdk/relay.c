#include "client-sdk/relay.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FLUSH_GAP_NS (10 * NS_PER_MS)

static void end_unanswered(struct relay *relay, struct call *call, mesh_status status,
                           bool was_sent, const char *why)
{
    mesh_call_end(relay->base.calls, call, status, was_sent && !call->asked_route, "%s", why);
}

static void disconnect(struct transport *base, mesh_status status, const char *why)
{
    struct relay *relay = (struct relay *)base;

    while (!transport_is_idle(&relay->base))
        end_unanswered(relay, TAILQ_FIRST(&relay->base.in_flight), status, relay->link.sent, why);
    mesh_poller_unwatch_socket(relay->base.poller);
    mesh_link_close(&relay->link);
    relay->has_cancelled = false;
}

/* A job's job_out record, the payload and the message share one allocation, in that order. */
static void end_with_reply(struct relay *relay, struct call *call)
{
    const struct link *link = &relay->link;
    const Meshpb__Reply *reply = link->reply;
    bool is_job = call->params.command == MESHPB__COMMAND__JOB;
    size_t record_len = is_job ? reply->job_out.len : 0, len = record_len + link->payload_len;
    size_t message_size = strlen(reply->message) + 1;
    uint8_t *copy = malloc(len + message_size);

    if (!copy) {
        mesh_call_end(relay->base.calls, call, MESH_CALL_FAILED, reply->started,
                      "out of memory for the reply");
        return;
    }
    if (record_len > 0)
        memcpy(copy, reply->job_out.data, record_len);
    memcpy(copy + record_len, link->payload, link->payload_len);
    memcpy(copy + len, reply->message, message_size);
    call->owned = copy;
    call->reply = (mesh_reply){
        .data = copy,
        .len = is_job ? record_len : len,
        .result = reply->result,
        .message = (const char *)copy + len,
        .signal = reply->signal,
        .crash_id = reply->crash_id,
        .cause = crash_cause_name(reply->cause),
        .started = reply->started || call->started_before,
        .status = (mesh_status)reply->status,
        .id = call->reply.id,
    };
    call->payload_len = len - call->reply.len;
    call->params.tries = reply->tries;
    call->params.bytes = copy;
    call->params.len = link->payload_len;
    call_move(call, call->reply.status == CALL_MOVED ? &relay->base.calls->moved
                                                     : &relay->base.calls->ended);
}

static void deliver(struct relay *relay)
{
    struct call *call;

    route_learn(relay->base.route, relay->link.reply->route);
    /* One that matches nothing is for a call that was given up. */
    TAILQ_FOREACH (call, &relay->base.in_flight, link) {
        if (call->request_id != relay->link.reply->id)
            continue;
        if (call->asked_route)
            call_move(call, &relay->base.calls->moved);
        else
            end_with_reply(relay, call);
        return;
    }
}

void mesh_relay_receive(struct relay *relay, uint64_t until)
{
    Meshpb__Status status = MESHPB__STATUS__TIMED_OUT;

    while (relay->link.fd >= 0 &&
           (status = mesh_link_receive(&relay->link, until)) == MESHPB__STATUS__OK) {
        deliver(relay);
        if (transport_is_idle(&relay->base))
            return;
        until = 0;
    }
    if (relay->link.broken)
        disconnect(&relay->base,
                   status == MESHPB__STATUS__TIMED_OUT ? MESH_CALL_DISCONNECTED
                                                       : (mesh_status)status,
                   relay->link.error);
}

/* True if the link is still of use. */
static bool close_if_dead(struct relay *relay)
{
    if (mesh_link_alive(&relay->link))
        return true;
    while (relay->link.fd >= 0 && !transport_is_idle(&relay->base))
        mesh_relay_receive(relay, 0);
    disconnect(&relay->base, MESH_CALL_DISCONNECTED, relay->link.error);
    return false;
}

/* The supervisor hangs up when it unloads a program, so only an upgrade makes a route stale. */
mesh_status mesh_relay_connect(struct relay *relay, uint64_t deadline)
{
    struct link *link = &relay->link;
    struct route *route = relay->base.route;
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    /* The supervisor drops a client that lets too many replies pile up. This also finds it dead. */
    if (!transport_is_idle(&relay->base))
        mesh_relay_receive(relay, 0);
    if (!transport_is_idle(&relay->base) || close_if_dead(relay))
        return MESH_CALL_OK;
    request.command = MESHPB__COMMAND__OPEN;
    request.name = route->program;
    Meshpb__Status status = route_connect(route, link, deadline);
    if (status == MESHPB__STATUS__OK)
        status = mesh_link_ask(link, &request, NULL, 0, deadline);
    if (status == MESHPB__STATUS__OK) {
        status = link->reply->status;
        snprintf(link->error, sizeof link->error, "%s", link->reply->message);
        route_learn(route, link->reply->route);
    }
    if (status != MESHPB__STATUS__OK)
        mesh_link_close(link);
    return (mesh_status)status;
}

/* The supervisor cannot pass a lease's files behind a reply that it has not finished sending. */
bool mesh_relay_release_link(struct relay *relay)
{
    if (!transport_is_idle(&relay->base) || relay->has_cancelled)
        return false;
    mesh_poller_unwatch_socket(relay->base.poller);
    return true;
}

static uint64_t give_up_at(const struct call *call)
{
    return link_with_grace(call->params.deadline);
}

/* Part of a reply means that the supervisor has the rest at hand, so that is worth a short wait. */
static void finish_reply(struct relay *relay, uint64_t deadline)
{
    uint64_t until = clock_earlier(deadline, relay->base.calls->now + LINK_GRACE_NS);

    while (!transport_is_idle(&relay->base) && relay->link.in_end > relay->link.in_start &&
           clock_now() < until)
        mesh_relay_receive(relay, until);
}

/* A lone call that is late may break the link in mid-frame, which ensures that it never runs. */
static enum link_offer send_request(struct relay *relay, Meshpb__Request *request,
                                    const struct call_params *params)
{
    /* Of more than a frame holds we send only the length, and the supervisor names the limit. */
    size_t len = params->len <= FRAME_MAX_PAYLOAD ? params->len : 0;

    if (!transport_is_idle(&relay->base))
        return mesh_link_offer(&relay->link, request, params->bytes, len, params->deadline);
    return mesh_link_send(&relay->link, request, params->bytes, len, params->deadline)
               ? LINK_SENT
               : LINK_NOT_SENT;
}

/* The supervisor hangs up on a frame that stays unfinished. */
static void flush_backlog(struct relay *relay, uint64_t until)
{
    if (!mesh_link_flush(&relay->link, until))
        transport_poll_by(&relay->base, clock_now() + FLUSH_GAP_NS);
}

static void send_cancel(struct relay *relay, const struct call *call, uint64_t until)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.command = MESHPB__COMMAND__CANCEL;
    request.cursor = call->request_id;
    relay->has_cancelled = true;
    mesh_link_post(&relay->link, &request);
    flush_backlog(relay, until);
}

static void cancel_call(struct transport *base, struct call *call)
{
    struct relay *relay = (struct relay *)base;

    /* If it moves meanwhile, it must not be sent again. */
    call->params.deadline = clock_earlier(call->params.deadline, clock_now());
    /* Once the link has stuck, there is no use in waiting for each cancellation. */
    send_cancel(relay, call, relay->link.backlog ? 0 : clock_now() + LINK_GRACE_NS);
}

static void end_unsent(struct relay *relay, struct call *call, enum link_offer outcome)
{
    if (outcome == LINK_BACKLOGGED)
        cancel_call(&relay->base, call);
    mesh_relay_receive(relay, 0);
    mesh_status status =
        clock_now() >= call->params.deadline ? MESH_CALL_TIMED_OUT : MESH_CALL_DISCONNECTED;
    if (relay->link.refusal != MESHPB__STATUS__OK)
        status = (mesh_status)relay->link.refusal;
    mesh_call_end(relay->base.calls, call, status, outcome == LINK_BACKLOGGED, "%s",
                  relay->link.error);
}

static void start_call(struct transport *base, struct call *call)
{
    struct relay *relay = (struct relay *)base;
    const struct call_params *params = &call->params;
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    finish_reply(relay, params->deadline);
    request.command = params->command;
    request.name = relay->base.route->program;
    request.op = params->op;
    request.arg = params->arg;
    request.item = params->item;
    request.tries = params->tries;
    request.limit_ms = params->limit_ms;
    request.yields = params->yields;
    request.length = params->len;
    enum link_offer outcome = send_request(relay, &request, params);
    call->request_id = request.id;
    if (outcome != LINK_SENT) {
        end_unsent(relay, call, outcome);
        return;
    }
    call_move(call, &relay->base.in_flight);
    transport_poll_by(&relay->base, give_up_at(call));
}

/* It never waits: the supervisor may be paused, and the user has other calls to see to. */
bool mesh_relay_ask_route(struct relay *relay, struct call *call)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    if (!close_if_dead(relay) &&
        route_connect(relay->base.route, &relay->link, 0) != MESHPB__STATUS__OK)
        return false;
    call->started_before |= call->reply.started;
    call->asked_route = true;
    request.command = MESHPB__COMMAND__OPEN;
    request.name = relay->base.route->program;
    mesh_link_post(&relay->link, &request);
    flush_backlog(relay, 0);
    call->request_id = request.id;
    call_move(call, &relay->base.in_flight);
    transport_poll_by(&relay->base, give_up_at(call));
    return true;
}

/* It may be we who are late, with a reply that came in time and is too large for the socket. */
static uint64_t wait_for_rest_of_reply(struct relay *relay)
{
    size_t held = relay->link.in_end - relay->link.in_start;

    if (held != relay->unfinished_bytes)
        relay->unfinished_until = relay->base.calls->now + LINK_GRACE_NS;
    relay->unfinished_bytes = held;
    return held > 0 ? relay->unfinished_until : 0;
}

static void poll_calls(struct transport *base)
{
    struct relay *relay = (struct relay *)base;
    char why[sizeof relay->link.path + 80];

    base->poll_at = CLOCK_NEVER;
    flush_backlog(relay, 0);
    if (transport_is_idle(&relay->base))
        return;
    mesh_relay_receive(relay, 0);

    uint64_t not_before = wait_for_rest_of_reply(relay);
    for (struct call *call = TAILQ_FIRST(&relay->base.in_flight), *next; call; call = next) {
        uint64_t due = give_up_at(call) > not_before ? give_up_at(call) : not_before;

        next = TAILQ_NEXT(call, link);
        if (relay->base.calls->now < due) {
            transport_poll_by(&relay->base, due);
            continue;
        }
        send_cancel(relay, call, 0);
        snprintf(why, sizeof why,
                 "timed out: the supervisor at %s does not answer; it may be paused",
                 relay->link.path);
        end_unanswered(relay, call, MESH_CALL_TIMED_OUT, true, why);
    }
}

const struct transport_ops mesh_relay_ops = {
    .start = start_call, .poll = poll_calls, .cancel = cancel_call, .close = disconnect};
