#include "daemon/program/group.h"

#include "abi/clock.h"
#include "abi/exchange.h"
#include "base/array.h"
#include "daemon/program/program.h"

#include <stdio.h>
#include <string.h>

#define RELAY_SILENCE_NS (2 * NS_PER_S)

static bool is_member(const struct program *program)
{
    return program->group->program == program;
}

static void set_epoch(struct membership *group, struct mailbox *mailbox, uint64_t epoch)
{
    group->epoch = epoch;
    mailbox_set(mailbox, MESH_H_GROUP_EPOCH, (uint32_t)epoch);
}

static void clear_ranks(const struct host *host, uint32_t but)
{
    for (uint32_t rank = 0; rank < MESH_MAX_SYSTEMS; rank++)
        if (rank != but)
            mesh_exchange_set(host->mailbox.box, rank, &(struct exchange_rank){0});
}

static void clear(struct membership *group, struct host *host)
{
    set_epoch(group, &host->mailbox, 0);
    clear_ranks(host, MESH_MAX_SYSTEMS);
    group->life = host_random(host);
    group->is_restored = false;
    group->state = MESHPB__GROUP_STATE__WAITING;
    snprintf(group->why, sizeof group->why, "it has yet to meet the others");
}

void group_follow(struct program *program, bool has_history)
{
    if (program->pool->manifest->peer != MESH_PEER_MODE_LOCKSTEP) {
        group_forget(program);
    } else if (!is_member(program)) {
        program->group->program = program;
        group_start_afresh(program, has_history);
    }
}

void group_forget(struct program *program)
{
    if (!is_member(program))
        return;
    program->group->program = NULL;
    clear(program->group, program->host);
}

void group_start_afresh(struct program *program, bool is_restored)
{
    if (!is_member(program))
        return;
    clear(program->group, program->host);
    program->group->is_restored = is_restored;
}

/* It may have published its first round, which nobody else has seen. */
static bool is_fresh(const struct membership *group)
{
    return group->epoch == 0 && !group->is_restored &&
           mesh_exchange_round(group->program->host->mailbox.box, group->rank) <= 1;
}

static void join_now(struct exclusive_work *work, struct program *program)
{
    struct membership *group = CONTAINER_OF(work, struct membership, joining);

    work->run = NULL;
    if (!is_member(program) || group->life != group->joining_life || !is_fresh(group))
        return;
    /* A relay that was paused while we last cleared them may have written a first round since. */
    clear_ranks(program->host, group->rank);
    set_epoch(group, &program->host->mailbox, group->joining_epoch);
}

void group_join(struct membership *group, uint64_t epoch)
{
    group->joining_life = group->life;
    group->joining_epoch = epoch;
    if (group->joining.run || !is_fresh(group))
        return;
    group->joining.run = join_now;
    exclusive_add(group->program, &group->joining);
}

static const char *word_for(Meshpb__GroupState state)
{
    return state == MESHPB__GROUP_STATE__RUNNING  ? "running"
           : state == MESHPB__GROUP_STATE__PAUSED ? "paused"
                                                  : "waiting";
}

void group_hear(struct membership *group, const Meshpb__GroupReport *report)
{
    char why[sizeof group->why];

    group->reported_at = clock_now();
    if (report->regroup_ended > group->regroup_ended) {
        group->regroup_ended = report->regroup_ended;
        group->regroup_failed = report->regroup_failed;
    }
    if (report->life != group->life)
        return;
    text_escape(why, sizeof why, report->why, strlen(report->why));
    if (report->state != group->state || strcmp(why, group->why) != 0) {
        log_note(group->program->log, "its group is %s%s%s", word_for(report->state),
                 why[0] ? ": " : "", why);
        log_event(group->program->log, "group", "%s%s%s", word_for(report->state),
                  why[0] ? ": " : "", why);
    }
    group->state = report->state;
    memcpy(group->why, why, sizeof why);
}

uint64_t group_ask_to_regroup(struct membership *group)
{
    if (group->regroup_wanted <= group->regroup_ended)
        group->regroup_wanted = ++group->regroups;
    return group->regroup_wanted;
}

void group_call_off_regroup(struct membership *group, uint64_t number)
{
    if (group->regroup_wanted == number)
        group->regroup_wanted = 0;
}

bool group_take_relay(struct membership *group, uint64_t connection)
{
    if (group->relay == 0)
        group->relay = connection;
    return group->relay == connection;
}

void group_lose_relay(struct membership *group)
{
    group->relay = group->reported_at = 0;
    /* Another could not tell how far this one had got, and would reset everybody again. */
    if (group->regroup_wanted > group->regroup_ended) {
        group->regroup_ended = group->regroup_wanted;
        group->regroup_failed = true;
    }
}

bool group_is_relayed(const struct membership *group)
{
    return group->reported_at != 0 && clock_now() - group->reported_at < RELAY_SILENCE_NS;
}

void group_describe(const struct membership *group, Meshpb__Group *out)
{
    const struct program *program = group->program;
    bool is_relayed = group_is_relayed(group);

    meshpb__group__init(out);
    out->name = (char *)program_name(program);
    out->slot = program->slot->index;
    out->rank = group->rank;
    out->size = group->size;
    out->life = group->life;
    out->epoch = group->epoch;
    out->round = mesh_exchange_round(program->host->mailbox.box, group->rank);
    out->fresh = is_fresh(group);
    out->active = program_is_active(program);
    out->plain = program->pool->workers_are == WORKERS_PLAIN;
    out->regroup_wanted = group->regroup_wanted;
    out->state = group->size == 1 ? "alone"
                 : is_relayed     ? (char *)word_for(group->state)
                                  : "waiting";
    if (group->size > 1)
        out->why = is_relayed ? (char *)group->why : "no meshvisor-nats here exports it";
}

bool group_save(const struct program *program, Meshpb__StoredGroup *out, struct buffer *pages)
{
    const struct membership *group = program->group;
    struct exchange_rank copy;

    meshpb__stored_group__init(out);
    if (!is_member(program) || group->size == 1 || (group->epoch == 0 && !is_fresh(group)))
        return false;
    /* The relay may still be writing, and then a rank's older slot is one that we are past. */
    for (uint32_t rank = 0; rank < group->size; rank++)
        if (!mesh_exchange_read(program->host->mailbox.box, (uint32_t)group->epoch, rank, &copy) ||
            !buffer_append(pages, &copy, sizeof copy))
            return false;
    out->rank = group->rank;
    out->life = group->life;
    out->epoch = group->epoch;
    out->ranks = (ProtobufCBinaryData){pages->len, (uint8_t *)pages->data};
    return true;
}

/*
 * The others will have later rounds of ours than the file does, so only a member that has counted
 * none may come back. It gets a new life, in case this one joins an epoch before the next save.
 */
bool group_save_in_mid_run(const struct program *program, Meshpb__StoredGroup *out,
                           struct buffer *pages)
{
    if (!group_save(program, out, pages) || out->epoch != 0)
        return false;
    out->life = host_random(program->host);
    return true;
}

void group_resume(struct program *program, const Meshpb__StoredGroup *stored)
{
    struct membership *group = program->group;
    struct exchange_rank copy;

    if (!is_member(program) || stored->rank != group->rank ||
        stored->ranks.len != group->size * sizeof copy)
        return;
    for (uint32_t rank = 0; rank < group->size; rank++) {
        memcpy(&copy, stored->ranks.data + rank * sizeof copy, sizeof copy);
        mesh_exchange_set(program->host->mailbox.box, rank, &copy);
    }
    group->life = stored->life;
    group->is_restored = false;
    set_epoch(group, &program->host->mailbox, stored->epoch);
}
