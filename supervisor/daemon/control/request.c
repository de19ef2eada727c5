#include "daemon/control/request.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>

static void request_free(struct request *request)
{
    ev_timer_stop(request->supervisor->host.loop, &request->deadline);
    if (request->look)
        LIST_REMOVE(request, of_waiting);
    LIST_REMOVE(request, of_peer);
    request->peer->request_count--;
    free(request);
}

void request_time_out(struct request *request)
{
    bool goes_on = !request->abandon || request->abandon(request);
    const char *message =
        goes_on ? "timed out; the work may still go on" : "timed out before it could start";

    request_give_verdict(request, &(struct verdict){.status = MESHPB__STATUS__TIMED_OUT,
                                                    .started = goes_on,
                                                    .message = message});
}

static void on_deadline(struct ev_loop *loop, ev_timer *watcher, int events)
{
    (void)loop, (void)events;
    request_time_out(CONTAINER_OF(watcher, struct request, deadline));
}

static const char *name_meant(const struct supervisor *supervisor, const char *name)
{
    for (size_t i = 0; supervisor->places.is_private && i < MESH_PROG_SLOTS; i++)
        if (supervisor->programs[i])
            return program_name(supervisor->programs[i]);
    return name;
}

struct request *request_open(struct peer *peer, const Meshpb__Request *message)
{
    bool has_room = peer->request_count < REQUEST_MAX_PER_PEER;
    struct request *request = has_room ? malloc(sizeof *request) : NULL;

    if (!request) {
        Meshpb__Reply reply = MESHPB__REPLY__INIT;
        char why[80];

        snprintf(why, sizeof why, "a connection may have %d requests open", REQUEST_MAX_PER_PEER);
        reply.id = message->id;
        reply.status = MESHPB__STATUS__BUSY;
        reply.message = has_room ? "out of memory" : why;
        peer_send(peer, &reply, NULL, 0);
        return NULL;
    }
    *request = (struct request){.peer = peer,
                                .supervisor = peer->peers->supervisor,
                                .id = message->id,
                                .command = message->command,
                                .tries = message->tries,
                                .limit_ms = message->limit_ms};
    /* A name that this cuts is too long for a program's, and we never act on a folder's alone. */
    const char *name = name_meant(request->supervisor, message->name);
    text_escape(request->name, sizeof request->name, name, strlen(name));
    LIST_INSERT_HEAD(&peer->requests, request, of_peer);
    peer->request_count++;

    ev_timer_init(&request->deadline, on_deadline, message->timeout_ms / 1000.0, 0);
    if (message->timeout_ms >= 0)
        ev_timer_start(request->supervisor->host.loop, &request->deadline);
    return request;
}

void request_reply(struct request *request, Meshpb__Reply *reply, const void *payload, size_t len)
{
    reply->id = request->id;
    peer_send(request->peer, reply, payload, len);
    request_free(request);
}

void request_done(struct request *request)
{
    Meshpb__Reply reply = MESHPB__REPLY__INIT;

    request_reply(request, &reply, NULL, 0);
}

void request_fail(struct request *request, Meshpb__Status status, const char *format, ...)
{
    char message[1280];

    TEXT_FORMAT_ARGUMENTS(message, format);
    request_give_verdict(request, &(struct verdict){.status = status, .message = message});
}

void request_give_verdict(struct request *request, const struct verdict *verdict)
{
    const struct crash *crash = verdict->crash;
    Meshpb__Reply reply = MESHPB__REPLY__INIT;
    char message[sizeof crash->message + sizeof crash->output + 128];

    reply.status = verdict->status;
    reply.started = verdict->started;
    reply.result = verdict->result;
    reply.tries = verdict->tries;
    reply.job_out = (ProtobufCBinaryData){verdict->job_out_len, (uint8_t *)verdict->job_out};
    reply.route = request->route;
    reply.message = message;
    verdict_describe(verdict, request->peer->admin, message, sizeof message);
    if (crash) {
        reply.signal = crash->signal;
        reply.crash_id = crash->id;
        reply.cause = crash->cause;
    }
    if (request->outcomes)
        outcomes_count(request->outcomes, verdict);
    request_reply(request, &reply, verdict->data, verdict->len);
}

struct program *request_program(struct request *request)
{
    struct program *program = supervisor_find(request->supervisor, request->name);
    struct verdict shutting_down = verdict_at_gate(GATE_SHUT_DOWN);

    if (!program && request->supervisor->stopping)
        request_give_verdict(request, &shutting_down);
    else if (!program)
        request_fail(request, MESHPB__STATUS__NO_PROGRAM,
                     "no such program is loaded; meshadm catalog lists those that can be started");
    return program;
}

void request_set_work(struct request *request, void *work, bool (*abandon)(struct request *))
{
    request->work = work;
    request->abandon = abandon;
}

void request_wait(struct request *request, void (*look)(struct request *))
{
    if (!request->look)
        LIST_INSERT_HEAD(&request->peer->peers->waiting, request, of_waiting);
    request->look = look;
}

static void look_for_stored(struct request *request)
{
    const struct state_file *state = &request->supervisor->host.state;

    /* A shutdown's own changes are never stored. */
    if (request->supervisor->stopping && request->mark > state->latest.number)
        request->mark = state->latest.number;
    if (state->written >= request->mark || request->supervisor->places.is_private)
        request_done(request);
    else if (state->tried >= request->mark)
        request_fail(request, MESHPB__STATUS__OK,
                     "done, but a restart of the supervisor would forget it for now: %s",
                     state->problem.text);
}

void request_done_once_stored(struct request *request)
{
    request->mark = request->supervisor->host.changes;
    request_wait(request, look_for_stored);
    look_for_stored(request);
}

void requests_look_again(struct peers *peers)
{
    for (struct request *request = LIST_FIRST(&peers->waiting), *next; request; request = next) {
        next = LIST_NEXT(request, of_waiting);
        request->look(request);
    }
}

void requests_abandon(struct peer *peer)
{
    for (struct request *request = LIST_FIRST(&peer->requests), *next; request; request = next) {
        next = LIST_NEXT(request, of_peer);
        if (request->abandon)
            request->abandon(request);
        if (request->outcomes)
            outcomes_count_cancelled(request->outcomes);
        request_free(request);
    }
}
