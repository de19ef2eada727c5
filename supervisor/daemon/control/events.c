/* The events command. A client takes what is kept, and then follows with a cursor. */
#include "daemon/control/commands.h"

#include <stdlib.h>
#include <string.h>

struct batch {
    Meshpb__Event events[EVENTS_KEPT], *list[EVENTS_KEPT];
};

static const struct events *events_of(const struct request *request)
{
    return request->supervisor->host.logs.events;
}

/* The number of the last one that is no longer kept, or 0. */
static uint64_t events_forgotten(const struct events *events)
{
    return events->count > EVENTS_KEPT ? events->count - EVENTS_KEPT : 0;
}

static const struct event *events_get(const struct events *events, uint64_t number)
{
    return &events->ring[(number - 1) % EVENTS_KEPT];
}

static bool is_wanted(const struct request *request, const struct event *event)
{
    return !request->name[0] || strcmp(request->name, event->program) == 0;
}

static void send_events(struct request *request)
{
    const struct events *events = events_of(request);
    uint64_t forgotten = events_forgotten(events);
    Meshpb__Reply reply = MESHPB__REPLY__INIT;
    struct batch *batch = malloc(sizeof *batch);

    if (!batch) {
        request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
        return;
    }
    reply.events = batch->list;
    reply.events_missed = request->mark < forgotten ? forgotten - request->mark : 0;
    reply.cursor = events->count;
    for (uint64_t seen = request->mark + reply.events_missed; seen < events->count; seen++) {
        const struct event *event = events_get(events, seen + 1);

        if (!is_wanted(request, event))
            continue;

        Meshpb__Event *out = batch->list[reply.n_events] = &batch->events[reply.n_events];
        meshpb__event__init(out);
        out->time_ms = event->time_ms;
        out->program = (char *)event->program;
        out->kind = (char *)event->kind;
        out->message = (char *)event->message;
        reply.n_events++;
    }
    request_reply(request, &reply, NULL, 0);
    free(batch);
}

/* The mark passes other programs' events, so that those never count as missed while it waits. */
static void look_for_events(struct request *request)
{
    const struct events *events = events_of(request);

    for (; request->mark < events->count; request->mark++) {
        if (request->mark < events_forgotten(events) ||
            is_wanted(request, events_get(events, request->mark + 1))) {
            send_events(request);
            return;
        }
    }
}

static bool is_following(const struct peer *peer)
{
    const struct request *other;

    LIST_FOREACH (other, &peer->requests, of_peer)
        if (other->look == look_for_events)
            return true;
    return false;
}

/* Each that waits costs every turn of the loop, and any caller may ask. */
void command_events(struct request *request, const struct arguments *arguments)
{
    request->mark = arguments->message->cursor;
    if (!arguments->message->follow)
        send_events(request);
    else if (is_following(request->peer))
        request_fail(request, MESHPB__STATUS__BUSY, "a connection may wait for events only once");
    else
        request_wait(request, look_for_events);
}
