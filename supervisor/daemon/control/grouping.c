/* The relay's commands, and regroup. */
#include "daemon/control/commands.h"

#include <string.h>

/* If there is no lockstep program, it replies. */
static struct membership *group_of(struct request *request)
{
    struct membership *group = &request->supervisor->group;

    if (group->program)
        return group;
    request_fail(request, MESHPB__STATUS__NO_PROGRAM,
                 "no program with peer = \"lockstep\" is loaded");
    return NULL;
}

static void reply_with_group(struct request *request, const struct membership *group)
{
    Meshpb__Reply reply = MESHPB__REPLY__INIT;
    Meshpb__Group described;

    group_describe(group, &described);
    reply.group = &described;
    request_reply(request, &reply, NULL, 0);
}

/* A report names the life that it is about, so the relay may safely repeat what was not done. */
static void obey(struct membership *group, const Meshpb__GroupReport *report)
{
    group_hear(group, report);
    if (report->life != group->life || upgrade_is_busy(group->program))
        return;
    if (report->reset)
        program_wish(group->program, lifecycle_reset_view);
    else if ((uint32_t)report->join != 0)
        group_join(group, report->join);
}

void command_group(struct request *request, const struct arguments *arguments)
{
    const Meshpb__GroupReport *report = arguments->message->group_report;
    const struct mailbox *mailbox = &request->supervisor->host.mailbox;
    struct peer *peer = request->peer;
    struct membership *group = group_of(request);

    if (!group)
        return;
    if (strcmp(request->name, program_name(group->program)) == 0) {
        if (!group_take_relay(group, peer->number)) {
            request_fail(request, MESHPB__STATUS__BUSY, "another meshvisor-nats relays its rounds");
            return;
        }
        peer_pass_files(peer, (struct frame_files){1, {mailbox->segment.fd}});
    }
    if (report && group->relay == peer->number)
        obey(group, report);
    reply_with_group(request, group);
}

/* `mark` holds the regroup's number. The last of those who wait for it calls it off. */
static bool abandon_regroup(struct request *request)
{
    struct membership *group = &request->supervisor->group;
    const struct request *other;

    LIST_FOREACH (other, &request->peer->peers->waiting, of_waiting)
        if (other != request && other->abandon == abandon_regroup && other->mark == request->mark)
            return true;
    group_call_off_regroup(group, request->mark);
    return true;
}

static void look_for_regrouped(struct request *request)
{
    const struct membership *group = &request->supervisor->group;
    Meshpb__Group now = MESHPB__GROUP__INIT;

    if (group->program)
        group_describe(group, &now);
    if (group->program && group->regroup_ended < request->mark && group_is_relayed(group))
        return;
    abandon_regroup(request);
    if (group->regroup_ended >= request->mark && !group->regroup_failed)
        request_done(request);
    else
        request_fail(request, MESHPB__STATUS__FAILED, "cannot regroup: %s",
                     group->program ? now.why : "its program was unloaded");
}

void command_regroup(struct request *request, const struct arguments *arguments)
{
    struct membership *group = group_of(request);

    if (!group)
        return;
    if (group->size == 1) {
        request->command = MESHPB__COMMAND__RESET_VIEW;
        command_reset_view(request,
                           &(struct arguments){arguments->message, .program = group->program});
        return;
    }
    request->mark = group_ask_to_regroup(group);
    request_set_work(request, NULL, abandon_regroup);
    request_wait(request, look_for_regrouped);
}
