/* events. */
#include "admin/admin.h"
#include "admin/print.h"
#include "base/date.h"

#include <inttypes.h>

static void print_event(const struct invocation *in, const Meshpb__Event *event)
{
    char date[DATE_SIZE];

    date_format(date, event->time_ms);
    if (in->json)
        print_json(json_pack("{s:s, s:s, s:s, s:s}", "time", date, "program", event->program,
                             "event", event->kind, "message", event->message));
    else
        printf("%s %s %s%s%s\n", date, event->program, event->kind, event->message[0] ? ": " : "",
               event->message);
}

/* In the stream itself, since whoever acts on events has to know. */
static void print_missed(const struct invocation *in, uint64_t count)
{
    char date[DATE_SIZE], message[100];

    date_format(date, date_now_ms());
    snprintf(message, sizeof message, "%" PRIu64 " events%s came too fast for this reader", count,
             in->name ? ", of all programs," : "");
    if (in->json)
        print_json(json_pack("{s:s, s:n, s:s, s:s, s:o}", "time", date, "program", "event",
                             "missed", "message", message, "count", print_json_u64(count)));
    else
        printf("%s - missed: %s\n", date, message);
}

static void print_reply(const struct invocation *in, const Meshpb__Reply *reply, bool first)
{
    size_t start = 0;

    if (first && in->has_lines && reply->n_events > in->lines)
        start = reply->n_events - in->lines;
    if (!first && reply->events_missed > 0)
        print_missed(in, reply->events_missed);
    for (size_t i = start; i < reply->n_events; i++)
        print_event(in, reply->events[i]);
}

int run_events(struct invocation *in)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    uint64_t deadline = clock_after_ms(in->timeout_ms);

    while (!request.follow || clock_now() < deadline) {
        mesh_status status = admin_ask(in, &request, NULL, 0, deadline);

        if (status == MESH_CALL_TIMED_OUT)
            break;
        if (status != MESH_CALL_OK)
            return admin_fail(in, status, admin_message(in));
        print_reply(in, in->link.reply, !request.follow);
        if (fflush(stdout) != 0)
            return EXIT_DONE; /* main reports it */
        request.cursor = in->link.reply->cursor;
        request.follow = true;
    }
    return admin_fail(in, MESH_CALL_TIMED_OUT, "timed out");
}
