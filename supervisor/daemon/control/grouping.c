/* The relay's commands, and regroup. */
#include "base/array.h"
#include "daemon/control/commands.h"

#include <stdio.h>
#include <stdlib.h>

/* If there is no lockstep program, it replies. */
static struct membership *group_of(struct request *request)
{
    struct membership *group = &request->supervisor->host.group;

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

/* A program does its quiet work before it is unloaded, so this never outlives it. */
struct joining {
    struct quiet_work work;
    struct request *request;
    struct program *program;
    uint64_t life, epoch;
};

static bool abandon_joining(struct request *request)
{
    struct joining *joining = request->work;

    quiet_withdraw(joining->program, &joining->work);
    free(joining);
    return false;
}

static void on_quiet(struct quiet_work *work, struct program *program)
{
    struct joining *joining = CONTAINER_OF(work, struct joining, work);
    struct membership *group = group_of(joining->request);

    (void)program;
    if (group && group->life == joining->life && group_is_fresh(group))
        group_join(group, joining->epoch);
    if (group)
        reply_with_group(joining->request, group);
    free(joining);
}

static void join(struct request *request, struct membership *group, uint64_t epoch)
{
    struct joining *joining = malloc(sizeof *joining);

    if (!joining) {
        request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
        return;
    }
    *joining = (struct joining){{.run = on_quiet}, request, group->program, group->life, epoch};
    request->work = joining;
    request->abandon = abandon_joining;
    quiet_add(group->program, &joining->work);
}

/* An order is about one life, so a repeated one does no harm. The relay repeats what was not done.
 */
void command_group(struct request *request, const struct arguments *arguments)
{
    const Meshpb__GroupReport *report = arguments->message->group_report;
    struct membership *group = group_of(request);

    if (!group)
        return;
    if (!report) {
        request->peer->passing = request->supervisor->host.mailbox.segment.fd;
        reply_with_group(request, group);
        return;
    }
    group_hear(group, report);
    bool is_current = report->life == group->life && !upgrade_is_busy(group->program);
    if (is_current && report->reset)
        program_wish(group->program, lifecycle_reset_view);
    if (is_current && !report->reset && (uint32_t)report->join != 0)
        join(request, group, report->join);
    else
        reply_with_group(request, group);
}

/* `mark` holds the regroup's number. */
static bool abandon_regroup(struct request *request)
{
    struct membership *group = &request->supervisor->host.group;

    if (group->regroup_wanted == request->mark)
        group->regroup_wanted = 0;
    return true;
}

static void look_for_regrouped(struct request *request)
{
    const struct membership *group = &request->supervisor->host.group;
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
        snprintf(request->name, sizeof request->name, "%s", program_name(group->program));
        request->command = MESHPB__COMMAND__RESET_VIEW;
        command_reset_view(request, arguments);
        return;
    }
    if (group->regroup_wanted == 0)
        group->regroup_wanted = ++group->regroups;
    request->mark = group->regroup_wanted;
    request->abandon = abandon_regroup;
    request_wait(request, look_for_regrouped);
}
