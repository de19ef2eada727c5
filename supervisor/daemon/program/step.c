#include "daemon/program/step.h"

#include "abi/clock.h"
#include "daemon/mailbox/inbox.h"
#include "daemon/pool/worker.h"
#include "daemon/program/backstop.h"
#include "daemon/program/overdue.h"

/* Each fork holds the loop for a moment, so a large pool starts over several turns. */
enum {
    SPAWNS_PER_STEP = 8
};

struct program *program_load(struct host *host, struct membership *group, struct image *image,
                             struct error *error)
{
    struct program *program =
        program_open(host, &host->mailbox, group, image, &workers_events, error);

    if (!program)
        return NULL;
    totals_start(program);
    upgrade_set_images(program, NULL, image);
    exclusive_start(program);
    group_follow(program, false);
    log_note(program->log, "loaded into slot %u from %s", program->slot->index, image->folder.path);
    log_event(program->log, "loaded", "into slot %u", program->slot->index);
    return program;
}

struct program *program_load_stand_in(const struct program *program, struct mailbox *mailbox,
                                      struct image *image, struct error *error)
{
    struct program *stand_in =
        mailbox_has_room(mailbox, &image->folder.manifest, error)
            ? program_open(program->host, mailbox, program->group, image, &workers_events, error)
            : NULL;

    if (stand_in)
        exclusive_start(stand_in);
    return stand_in;
}

bool program_can_unload(const struct program *program)
{
    return program_is_leaving(program) && !program->pool->lifecycle.view->is_fed;
}

void program_unload(struct program *program)
{
    persist_finish(program);
    log_note(program->log, "unloaded");
    log_event(program->log, "unloaded", "from slot %u", program->slot->index);
    group_forget(program);
    upgrade_set_images(program, NULL, NULL);
    program_close(program);
}

/* Whatever is waiting to copy, clear or replace the view: exclusive work, and upgrades. */
static void advance_view(struct program *program, uint64_t now)
{
    totals_before_view_changes(program);
    exclusive_hold_producers(program, now);
    do {
        exclusive_run(program);
        upgrade_step(program);
        exclusive_run(program);
    } while (exclusive_hold_producers(program, now));
    totals_after_view_changes(program);
}

/* The pool whose lifecycle has something to do, or NULL. */
static struct pool *next_action(struct program *program, uint64_t now, struct action *action)
{
    struct pool *const pools[] = {program->pool, program->other};

    if (!program->other)
        lifecycle_set_dormant(&program->pool->lifecycle, program->awaits_catalog);
    lifecycle_hold_spawns(&program->pool->lifecycle,
                          image_needs_probe(program->pool->image) && !program->is_stand_in);
    for (size_t i = 0; i < 2 && pools[i]; i++) {
        /* A damaged ring is rebuilt once no node runs, which new ones could put off for ever. */
        lifecycle_hold_runs(&pools[i]->lifecycle, program->dispatch.damaged);
        preload_step(&pools[i]->preload, now);
        if (lifecycle_next(&pools[i]->lifecycle, now, action))
            return pools[i];
    }
    return NULL;
}

static void carry_out(struct program *program, struct pool *pool, const struct action *action)
{
    if (action->kind == ACTION_INIT) {
        dispatch_submit(&program->dispatch, &program->init);
    } else if (action->kind == ACTION_ZERO_VIEW) {
        dispatch_drop_ours(&program->dispatch);
        slot_zero_view(program->slot);
        totals_skip_inbox(program);
        program_renew_view_id(program);
        group_start_afresh(program, false);
    } else {
        workers_carry_out(program, pool, action);
    }
}

/* Starts, runs, halts and ends processes, one action at a time. Returns when the next is due. */
static uint64_t steer_pools(struct program *program, uint64_t now)
{
    struct action action;

    for (int spawns = 0; spawns < SPAWNS_PER_STEP; spawns += action.kind == ACTION_SPAWN) {
        advance_view(program, now);
        struct pool *pool = next_action(program, now, &action);

        /* Before each, so that no node runs behind an open gate with a view that is not ready. */
        channel_set_gate(program->pool->channel, program_gate(program));
        if (!pool)
            return clock_earlier(lifecycle_deadline(&program->pool->lifecycle),
                                 program->other ? lifecycle_deadline(&program->other->lifecycle)
                                                : CLOCK_NEVER);
        carry_out(program, pool, &action);
    }
    return now + 1;
}

static uint64_t hand_out_work(struct program *program, uint64_t now)
{
    bool serving =
        !program->persist.is_pausing && (lifecycle_serving(&program->pool->lifecycle) ||
                                         handover_new_serves(&program->upgrade.handover));
    uint64_t due = serving ? policy_submit(&program->policy, &program->dispatch, now) : CLOCK_NEVER;

    if (!program_is_active(program))
        dispatch_refuse(&program->dispatch, program_refusal(program));
    return clock_earlier(due, workers_publish(program, serving, now));
}

static uint64_t repair_inbox(struct program *program, uint64_t now)
{
    uint64_t due = inbox_repair(program->slot, now);

    if (!inbox_has_holes(program->slot))
        return due;
    /* A node that came to a hole just before this did not wake us, so we look once more. */
    channel_watch_inbox(program->installed->channel);
    return inbox_repair(program->slot, now);
}

/* Each stage returns when it next has something to do, if no event comes first. */
void program_step(struct program *program, uint64_t now)
{
    program_begin_step(program);
    rest_note_step(&program->rest);
    workers_inspect(program);
    if (program->pool->image->repute != IMAGE_HAS_ANSWERED || program->other)
        trial_look(program);
    program_step_by(program, steer_pools(program, now));
    program_step_by(program, hand_out_work(program, now));
    program_step_by(program, overdue_step(program));
    program_step_by(program, repair_inbox(program, now));
    program_show_state(program);
    program_step_by(program, persist_step(program, now));
}

void program_tick(struct program *program)
{
    uint32_t cursor = 0;

    program_touch(program);
    watchdog_tick(&program->watchdog);
    program_mend_channel(program, program->pool);
    channel_tick(program->pool->channel);
    for (struct worker *worker; (worker = program_next_worker(program, &cursor));)
        worker_tick(worker);
    backstop_tick(program);
    upgrade_tick(program);
    exclusive_tick(program);
    totals_follow(program);
    program_gather(program);
    outcomes_tick(&program->outcomes);
    persist_tick(program);
}

void program_skip_tick(struct program *program, uint64_t now)
{
    trace_note_stillness(&program->totals.trace, now);
    outcomes_tick(&program->outcomes);
}
