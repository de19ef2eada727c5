/* The commands that tie a connection to a program, so that it can call on task pages. */
#include "abi/clock.h"
#include "daemon/control/commands.h"

enum {
    MOST_PAGES_AT_ONCE = 256
};

Meshpb__Route command_route(const struct program *program)
{
    Meshpb__Route route = MESHPB__ROUTE__INIT;

    route.direct_requests = pool_pages_requests(program->pool);
    route.direct_tasks = pool_takes_pages(program->pool);
    route.request_limit = route.direct_requests ? program->pool->manifest->request_bytes
                                                : program->pool->manifest->request.len;
    route.largest_item = dispatch_largest_item(program->pool->manifest);
    route.task_file_version = TASK_FILE_VERSION;
    return route;
}

/* If it cannot, it replies. */
static bool tie(struct request *request, const struct program *program)
{
    if (peer_tie(request->peer, program))
        return true;
    request_fail(request, MESHPB__STATUS__FAILED, "a connection can be opened on one program only");
    return false;
}

void command_open(struct request *request, const struct arguments *arguments)
{
    Meshpb__Route route = command_route(arguments->program);
    Meshpb__Reply reply = MESHPB__REPLY__INIT;

    reply.route = &route;
    if (tie(request, arguments->program))
        request_reply(request, &reply, NULL, 0);
}

void command_lease(struct request *request, const struct arguments *arguments)
{
    struct peer *peer = request->peer;
    struct program *program = arguments->program;
    Meshpb__Reply reply = MESHPB__REPLY__INIT;
    Meshpb__Lease lease = MESHPB__LEASE__INIT;
    uint32_t pages[MOST_PAGES_AT_ONCE];
    struct error error;

    if (!tie(request, program))
        return;
    Meshpb__Route route = command_route(program);
    struct channel *channel = program->pool->channel;
    request->route = reply.route = &route;
    if (channel_gate(channel) == GATE_MOVED ||
        (peer->lease && peer->lease != channel_number(channel))) {
        request_fail(request, MESHPB__STATUS__MOVED, "an upgrade changed how it takes calls");
        return;
    }
    lease.pages = pages;
    if (!channel_lease(channel,
                       (struct lessee){peer->number, peer->caller, peer->admin, !peer->lease},
                       clock_earlier(arguments->message->length, MOST_PAGES_AT_ONCE), &lease,
                       &peer->passing, &error)) {
        request_fail(request, MESHPB__STATUS__BUSY, "%s", error.text);
        return;
    }
    lease.request_bytes = program->pool->manifest->request_bytes;
    lease.response_bytes = program->pool->manifest->response_bytes;
    lease.has_notes = program->pool->manifest->sandbox;
    lease.admin = peer->admin;
    lease.seed = host_random(program->host);
    lease.clock_ns = clock_now();
    reply.lease = &lease;
    peer->lease = channel_number(channel);
    rest_disturb(&program->rest);
    request_reply(request, &reply, NULL, 0);
}

/* From memory, so it needs no stored report and waits for no disk. */
static void send_report(struct request *request, const struct crash *crash)
{
    Meshpb__Reply reply = MESHPB__REPLY__INIT;
    Meshpb__CrashReport report = MESHPB__CRASH_REPORT__INIT;
    struct backtrace_message room;
    struct buffer packed = {.limit = FRAME_MAX_PAYLOAD};

    crash_fill_report(crash, &report, &room);
    report.name = request->name;
    if (record_pack(&report.base, &packed))
        request_reply(request, &reply, packed.data, packed.len);
    else
        request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
    buffer_free(&packed);
}

void command_crash(struct request *request, const struct arguments *arguments)
{
    const struct crash *crash =
        crashes_find(&arguments->program->crashes, arguments->message->cursor);
    bool interrupted = arguments->message->arg == MESHPB__STATUS__INTERRUPTED;
    if (crash && arguments->message->detail)
        send_report(request, crash);
    else if (crash)
        request_give_verdict(request,
                             &(struct verdict){.status = interrupted ? MESHPB__STATUS__INTERRUPTED
                                                                     : MESHPB__STATUS__CRASHED,
                                               .crash = crash});
    else
        request_fail(request, MESHPB__STATUS__FAILED, "only its last %d crashes are remembered",
                     CRASHES_KEPT + 1);
}
