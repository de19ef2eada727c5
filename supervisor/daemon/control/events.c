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

/* Of those after the mark, how many are no longer kept. */
static uint64_t count_missed(const struct events *events, uint64_t mark)
{
    return mark < events->count ? events->count - mark - (events->kept - events_after(events, mark))
                                : 0;
}

static bool is_wanted(const struct request *request, const struct event *event)
{
    return !request->name[0] || strcmp(request->name, event->program) == 0;
}

static void send_events(struct request *request)
{
    const struct events *events = events_of(request);
    Meshpb__Reply reply = MESHPB__REPLY__INIT;
    struct batch *batch = malloc(sizeof *batch);

    if (!batch) {
        request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
        return;
    }
    reply.events = batch->list;
    reply.events_missed = count_missed(events, request->mark);
    reply.cursor = events->count;
    for (size_t i = events_after(events, request->mark); i < events->kept; i++) {
        const struct event *event = events_at(events, i);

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

    for (size_t i = events_after(events, request->mark); i < events->kept; i++) {
        const struct event *event = events_at(events, i);

        if (event->number != request->mark + 1 || is_wanted(request, event)) {
            send_events(request);
            return;
        }
        request->mark++;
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
