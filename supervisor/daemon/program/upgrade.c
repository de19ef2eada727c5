#include "daemon/program/upgrade.h"

#include "daemon/program/program.h"

#include <inttypes.h>
#include <string.h>

enum {
    SLOW_TASK_MS = 1000
};

static const char *kind_of(const struct attempt *attempt)
{
    return attempt->is_rollback ? "rollback" : "upgrade";
}

static uint64_t bit_of(uint64_t number)
{
    return UINT64_C(1) << number % 64;
}

static bool is_coming(const struct upgrade *upgrade)
{
    return handover_undecided(&upgrade->handover) && !upgrade->handover.called_off;
}

static uint64_t enqueue(struct program *program, struct image *image, bool is_rollback)
{
    struct upgrade *upgrade = &program->upgrade;
    struct attempt *pending = is_coming(upgrade) ? &upgrade->current : &upgrade->queued;

    if (pending->number && image_same(pending->image, image)) {
        /* A rollback settles no offer, so one that the catalog has followed is noted here. */
        if (pending->is_rollback && !is_rollback) {
            image_replace(&program->upgrade.offered, pending->image, &program->host->disk);
            host_note_change(program->host);
        }
        return pending->number;
    }

    /* A rollback holds against what it displaces, too. */
    if (is_rollback)
        image_replace(&program->upgrade.offered, upgrade_last_offer(program), &program->host->disk);
    image_replace(&upgrade->queued.image, image, &program->host->disk);
    upgrade->queued.is_rollback = is_rollback;
    handover_call_off(&upgrade->handover);
    program_touch(program);
    upgrade->queued.number = ++upgrade->attempts;
    upgrade->successes &= ~bit_of(upgrade->queued.number);
    return upgrade->queued.number;
}

void upgrade_set_images(struct program *program, struct image *previous, struct image *offered)
{
    image_replace(&program->upgrade.previous, previous, &program->host->disk);
    image_replace(&program->upgrade.offered, offered, &program->host->disk);
}

uint64_t upgrade_to(struct program *program, struct image *image)
{
    return enqueue(program, image, false);
}

static bool has_pending_upgrade(const struct upgrade *upgrade)
{
    return upgrade->queued.number ? !upgrade->queued.is_rollback
                                  : is_coming(upgrade) && !upgrade->current.is_rollback;
}

bool upgrade_can_roll_back(const struct program *program)
{
    return program->upgrade.previous || has_pending_upgrade(&program->upgrade);
}

uint64_t upgrade_roll_back(struct program *program)
{
    return enqueue(program,
                   has_pending_upgrade(&program->upgrade) ? program->pool->image
                                                          : program->upgrade.previous,
                   true);
}

bool upgrade_succeeded(const struct program *program, uint64_t number)
{
    return program->upgrade.successes & bit_of(number);
}

bool upgrade_is_busy(const struct program *program)
{
    return program->upgrade.queued.number || program->upgrade.current.number;
}

struct image *upgrade_last_offer(const struct program *program)
{
    const struct upgrade *upgrade = &program->upgrade;

    if (!has_pending_upgrade(upgrade))
        return program->upgrade.offered;
    return upgrade->queued.number ? upgrade->queued.image : upgrade->current.image;
}

void upgrade_note_crash(struct program *program, const struct crash *crash)
{
    struct upgrade *upgrade = &program->upgrade;

    if (!handover_undecided(&upgrade->handover))
        return;
    upgrade->crash_id = crash->id;
    error_set(&upgrade->why, "%s (crash %" PRIu64 ")", crash->message, crash->id);
}

static void announce_failure(const struct program *program, const char *kind, const char *why)
{
    log_note(program->log, "the %s failed, and image %016" PRIx64 " stays: %s", kind,
             program->pool->image->identity, why);
    log_event(program->log, "upgrade_failed", "%s", why);
}

void upgrade_refuse(struct program *program, const char *why)
{
    announce_failure(program, "upgrade", why);
    if (upgrade_is_busy(program))
        return;
    program->upgrade.status = MESHPB__STATUS__FAILED;
    error_set(&program->upgrade.why, "%s", why);
}

void upgrade_forget_refusal(struct program *program)
{
    if (!upgrade_is_busy(program) && image_same(program->upgrade.offered, program->pool->image))
        program->upgrade.status = MESHPB__STATUS__OK;
}

static void set_outcome(struct program *program, Meshpb__Status status, bool settles_offer)
{
    struct upgrade *upgrade = &program->upgrade;
    const struct attempt *attempt = &upgrade->current;

    upgrade->status = status;
    if (settles_offer && !attempt->is_rollback)
        image_replace(&program->upgrade.offered, attempt->image, &program->host->disk);
    host_note_change(program->host);
    if (status == MESHPB__STATUS__OK)
        upgrade->successes |= bit_of(attempt->number);
    else
        announce_failure(program, kind_of(attempt), upgrade->why.text);
}

static void end_attempt(struct program *program)
{
    struct upgrade *upgrade = &program->upgrade;

    upgrade->ended = upgrade->current.number;
    image_release(upgrade->current.image, &program->host->disk);
    upgrade->current = (struct attempt){0};
}

static void succeed(struct program *program, struct image *old_image, const char *view)
{
    const struct attempt *attempt = &program->upgrade.current;
    const char *done = attempt->is_rollback ? "rolled back" : "upgraded";

    image_replace(&program->upgrade.previous, old_image, &program->host->disk);
    log_note(program->log, "%s to image %016" PRIx64 "; %s", done, attempt->image->identity, view);
    log_event(program->log, "upgraded", "%s to image %016" PRIx64, done, attempt->image->identity);
    set_outcome(program, MESHPB__STATUS__OK, true);
}

/* `meshadm scale` holds until the manifest has something else to say. */
static uint32_t nodes_for(const struct program *program, const struct image *image)
{
    const struct pool *old = program->pool;
    const struct manifest *manifest = &image->folder.manifest;
    bool says_more =
        manifest->nodes != old->manifest->nodes || manifest->peer == MESH_PEER_MODE_LOCKSTEP;

    return old->nodes != old->image->nodes && !says_more ? old->nodes : image->nodes;
}

static bool prepare_swap(struct program *program, struct image *image, uint32_t nodes)
{
    struct slot_image facts = pool_facts(image, nodes);

    return swap_prepare(&program->upgrade.swap, program->slot, &image->folder.manifest, &facts,
                        &program->upgrade.why);
}

static bool change_nodes_only(struct program *program, struct image *image)
{
    struct upgrade *upgrade = &program->upgrade;

    if (!pool_scale(program->pool, image->nodes, &upgrade->why) ||
        !prepare_swap(program, image, image->nodes))
        return false;
    swap_make(&upgrade->swap);
    swap_finish(&upgrade->swap);
    succeed(program, program->pool->image, "only its nodes changed");
    pool_adopt_image(program->pool, image);
    return true;
}

static bool same_region(struct manifest_region a, struct manifest_region b)
{
    return a.off == b.off && a.len == b.len;
}

static bool same_reads(const struct manifest *a, const struct manifest *b)
{
    bool same = a->reads_all == b->reads_all && a->reads.count == b->reads.count;

    for (size_t i = 0; same && i < a->reads.count; i++)
        same = strcmp(a->reads.items[i], b->reads.items[i]) == 0;
    return same;
}

static bool same_jobs(const struct manifest *a, const struct manifest *b)
{
    return dispatch_largest_item(a) == dispatch_largest_item(b) &&
           same_region(a->job_base, b->job_base) &&
           same_region(a->job_out.region, b->job_out.region) &&
           same_region(a->job_payload.region, b->job_payload.region);
}

/*
 * While a pool rolls, both images work from one table entry, one view and one task file,
 * and under one watchdog.
 */
static bool may_roll(const struct pool *old, const struct pool *next)
{
    const struct manifest *a = old->manifest, *b = next->manifest;

    return a->process_isolation && b->process_isolation && old->channel == next->channel &&
           swap_keeps_view(a, b) && a->param == b->param && same_region(a->input, b->input) &&
           same_region(a->request, b->request) && same_region(a->response, b->response) &&
           a->task_ms == b->task_ms && a->cancel_ms == b->cancel_ms &&
           a->shared_bytes <= b->shared_bytes && same_reads(a, b) && !a->reset_on_crash &&
           !b->reset_on_crash && same_jobs(a, b);
}

static bool begin_handover(struct program *program, struct image *image)
{
    struct upgrade *upgrade = &program->upgrade;
    struct pool *old = program->pool;

    if (!program_open_other(program, image, nodes_for(program, image), &upgrade->why))
        return false;
    struct pool *next = program->other;
    if (!policy_prepare(&program->policy, next->manifest, &upgrade->why) ||
        !prepare_swap(program, image, next->nodes)) {
        program_close_other(program);
        return false;
    }
    handover_begin(&upgrade->handover, &old->lifecycle, &next->lifecycle, upgrade->swap.keeps_view,
                   may_roll(old, next));
    log_note(program->log, "%s to image %016" PRIx64 " has begun", kind_of(&upgrade->current),
             image->identity);
    log_event(program->log, "upgrading", "to image %016" PRIx64, image->identity);
    return true;
}

static void begin(struct program *program)
{
    struct upgrade *upgrade = &program->upgrade;
    struct image *image = upgrade->queued.image;

    upgrade->current = upgrade->queued;
    upgrade->queued = (struct attempt){0};
    upgrade->crash_id = 0;
    if (program->unloading) {
        error_set(&upgrade->why, "it is being unloaded");
        set_outcome(program, MESHPB__STATUS__NOT_RUNNING, false);
    } else if (image_same(program->pool->image, image)) {
        set_outcome(program, MESHPB__STATUS__OK, true);
    } else if (!(image_same_code(program->pool->image, image) ? change_nodes_only
                                                              : begin_handover)(program, image)) {
        set_outcome(program, MESHPB__STATUS__FAILED, true);
    }
    if (!program->other)
        end_attempt(program);
}

static void commit(struct program *program)
{
    const struct pool *old = program->pool;
    bool kept_view = program->upgrade.swap.keeps_view;

    program_switch_pools(program);
    swap_finish(&program->upgrade.swap);
    group_follow(program, kept_view && pool_view_state(old) == VIEW_READY);
    if (!kept_view) {
        program_renew_view_id(program);
        group_start_afresh(program, false);
    }
    succeed(program, old->image, kept_view ? "the view was kept" : "the view was replaced");
}

static void give_up(struct program *program)
{
    struct upgrade *upgrade = &program->upgrade;
    bool stopped = upgrade->handover.proves && !program->pool->lifecycle.wanted;

    if (!stopped && !upgrade->handover.called_off) {
        set_outcome(program, MESHPB__STATUS__CRASHED, true);
        return;
    }
    upgrade->crash_id = 0;
    error_set(&upgrade->why, stopped ? "it was stopped" : "a later request called it off");
    set_outcome(program, stopped ? MESHPB__STATUS__NOT_RUNNING : MESHPB__STATUS__FAILED, false);
}

static void revert(struct program *program)
{
    struct swap *swap = &program->upgrade.swap;

    if (swap->made) {
        swap_undo(swap);
        program_install(program, program->pool);
    }
    swap_finish(swap);
}

static void carry_out(struct program *program, enum handover_action action)
{
    switch (action) {
    case HANDOVER_INSTALL:
        swap_make(&program->upgrade.swap);
        program_install(program, program->other);
        break;
    case HANDOVER_COMMIT:
        commit(program);
        break;
    case HANDOVER_GIVE_UP:
        give_up(program);
        break;
    case HANDOVER_REVERT:
        revert(program);
        break;
    case HANDOVER_CLEAR:
        program_close_other(program);
        end_attempt(program);
        break;
    case HANDOVER_WAIT:
        break;
    }
}

void upgrade_tick(struct program *program)
{
    struct attempt *attempt = &program->upgrade.current;

    if (!attempt->number || attempt->has_said_why_slow ||
        program->watchdog.longest_ms < SLOW_TASK_MS)
        return;
    attempt->has_said_why_slow = true;
    log_note(program->log, "the %s waits for %s, which has run for %" PRIu64 " ms",
             kind_of(attempt), program->watchdog.longest, program->watchdog.longest_ms);
}

void upgrade_step(struct program *program)
{
    struct upgrade *upgrade = &program->upgrade;

    for (;;) {
        enum handover_action action = handover_next(&upgrade->handover);

        if (action != HANDOVER_WAIT)
            carry_out(program, action);
        else if (upgrade->queued.number && !upgrade->current.number &&
                 !program->exclusive.has_paused)
            begin(program);
        else
            return;
    }
}
