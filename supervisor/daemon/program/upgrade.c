#include "daemon/program/upgrade.h"

#include "base/text.h"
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
    upgrade->queued.was_wanted = program->pool->lifecycle.wanted;
    upgrade->queued.is_undoing = upgrade->queued.has_failed_probe = false;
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

/* Goes back from an image that has proved bad since its upgrade succeeded. */
static void undo(struct program *program, const struct error *why)
{
    struct upgrade *upgrade = &program->upgrade;

    log_note(program->log, "%s; rolling back", why->text);
    log_event(program->log, "upgrade_failed", "%s; rolling back", why->text);
    error_set(&upgrade->why_undone, "%s, and was rolled back", why->text);
    upgrade->failures++;
    upgrade_roll_back(program);
    upgrade->queued.is_undoing = true;
}

/* A program that is not wanted gets its new image untried, and probes it when it is started. */
static bool queued_awaits_probe(const struct program *program)
{
    const struct attempt *queued = &program->upgrade.queued;

    return queued->number && image_needs_probe(queued->image) && !queued->has_failed_probe &&
           program->pool->lifecycle.wanted && !image_same(queued->image, program->pool->image);
}

struct image *upgrade_image_to_probe(const struct program *program)
{
    const struct pool *pool = program->pool;

    if (queued_awaits_probe(program))
        return program->upgrade.queued.image;
    return image_needs_probe(pool->image) && lifecycle_active(&pool->lifecycle) &&
                   !program->awaits_catalog && !upgrade_is_busy(program)
               ? pool->image
               : NULL;
}

void upgrade_pass_probe(struct program *program, struct image *image)
{
    log_note(program->log, "%s has passed its probe", image_label(image).text);
    image_raise_repute(image, IMAGE_PASSED_PROBE);
    host_note_change(program->host);
}

void upgrade_fail_probe(struct program *program, const struct image *image, const char *why,
                        const struct crash *crash)
{
    struct upgrade *upgrade = &program->upgrade;
    const char *name = image->folder.manifest.probe;
    char shown[128];
    struct error error;

    text_escape(shown, sizeof shown, name, strlen(name));
    upgrade->probe_crash_id = crash ? crashes_add(&program->crashes, crash)->id : 0;
    if (crash)
        error_set(&upgrade->probe_error, "its probe, %s, failed: %s (crash %" PRIu64 ")", shown,
                  crash->message, crash->id);
    else
        error_set(&upgrade->probe_error, "its probe, %s, failed: %s", shown, why);
    if (image == upgrade->queued.image) {
        upgrade->queued.has_failed_probe = true;
        program_touch(program);
    } else {
        log_note(program->log, "%s is not started: %s", image_label(image).text,
                 upgrade->probe_error.text);
        program_wish(program, lifecycle_give_up);
        error_set(&error, "%s failed its probe", image_label(image).text);
        if (trial_is_on(program))
            undo(program, &error);
    }
}

bool upgrade_is_barred_by_probe(const struct program *program)
{
    return program->pool->lifecycle.given_up && image_needs_probe(program->pool->image);
}

static void announce_failure(struct program *program, const char *kind, const char *why)
{
    log_note(program->log, "the %s failed, and %s stays: %s", kind,
             image_label(program->pool->image).text, why);
    log_event(program->log, "upgrade_failed", "%s", why);
    program->upgrade.failures++;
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

/* An image that has never answered does not take the place of one that has. */
static void keep_previous(struct program *program, struct image *old, struct image *next)
{
    struct image *previous = program->upgrade.previous;

    if (previous && image_same(previous, next))
        image_raise_repute(next, previous->repute);
    else if (previous && previous->repute == IMAGE_HAS_ANSWERED &&
             old->repute != IMAGE_HAS_ANSWERED)
        return;
    image_replace(&program->upgrade.previous, old, &program->host->disk);
}

static void succeed(struct program *program, struct image *old_image, const char *view)
{
    struct upgrade *upgrade = &program->upgrade;
    const struct attempt *attempt = &upgrade->current;
    const char *done = attempt->is_rollback ? "rolled back" : "upgraded";

    /* Or an administrator who asks for a rollback a moment later would get the bad one again. */
    if (!attempt->is_undoing)
        keep_previous(program, old_image, attempt->image);
    log_note(program->log, "%s to %s; %s", done, image_label(attempt->image).text, view);
    log_event(program->log, "upgraded", "%s to %s", done, image_label(attempt->image).text);
    set_outcome(program, MESHPB__STATUS__OK, true);
    /* What status is to report is the failure of the upgrade that this undoes. */
    if (attempt->is_undoing) {
        upgrade->status = MESHPB__STATUS__CRASHED;
        upgrade->why = upgrade->why_undone;
    }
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

/* A task keeps the task_ms under which it began, so the watchdog must see those that run now. */
static void look_at_tasks(struct program *program)
{
    struct running_calls running;

    watchdog_look(&program->watchdog, &running, program_paths(program),
                  program->installed->manifest);
}

/* No process needs to know, so none is replaced. */
static bool change_live_keys(struct program *program, struct image *image)
{
    struct upgrade *upgrade = &program->upgrade;
    struct pool *pool = program->pool;
    uint32_t nodes = nodes_for(program, image);

    if (!pool_book_for(pool, image, nodes, &upgrade->why) ||
        !pool_scale(pool, nodes, &upgrade->why) || !prepare_swap(program, image, nodes))
        return false;
    trial_look(program);
    trial_begin(&program->trial);
    look_at_tasks(program);
    swap_make(&upgrade->swap);
    swap_finish(&upgrade->swap);
    succeed(program, pool->image, "its processes go on");
    pool_adopt_image(pool, image);
    if (pool->lifecycle.wanted) /* the change may be the cure for a failure */
        program_wish(program, lifecycle_start);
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

/* While a pool rolls, both images work from one table entry, one view and one task file. */
static bool may_roll(const struct pool *old, const struct pool *next)
{
    const struct manifest *a = old->manifest, *b = next->manifest;

    return a->process_isolation && b->process_isolation && old->channel == next->channel &&
           swap_keeps_view(a, b) && a->param == b->param && same_region(a->input, b->input) &&
           same_region(a->request, b->request) && same_region(a->response, b->response) &&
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
    log_note(program->log, "%s to %s has begun", kind_of(&upgrade->current),
             image_label(image).text);
    log_event(program->log, "upgrading", "to %s", image_label(image).text);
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
    } else if (image_needs_probe(image) && upgrade->current.was_wanted &&
               !program->pool->lifecycle.wanted) {
        error_set(&upgrade->why, "it was stopped");
        set_outcome(program, MESHPB__STATUS__NOT_RUNNING, false);
    } else if (upgrade->current.has_failed_probe) {
        upgrade->why = upgrade->probe_error;
        upgrade->crash_id = upgrade->probe_crash_id;
        set_outcome(program, upgrade->crash_id ? MESHPB__STATUS__CRASHED : MESHPB__STATUS__FAILED,
                    true);
    } else if (!(image_same_code(program->pool->image, image) ? change_live_keys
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

    if (upgrade->current.has_lost_trial || (!stopped && !upgrade->handover.called_off)) {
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
        trial_begin(&program->trial);
        program_install(program, program->pool);
    }
    swap_finish(swap);
}

static void carry_out(struct program *program, enum handover_action action)
{
    trial_look(program);
    switch (action) {
    case HANDOVER_INSTALL:
        trial_begin(&program->trial);
        look_at_tasks(program);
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

/* A new image takes calls before its upgrade is decided, and for long if a task holds that up. */
static bool judge_trial(struct program *program)
{
    struct upgrade *upgrade = &program->upgrade;
    bool is_early = is_coming(upgrade) && program->installed == program->other;
    struct error why;

    if (program->unloading || (upgrade_is_busy(program) && !is_early) || !trial_concede(program))
        return false;
    error_set(&why, "%s crashed on %d calls before it had answered one",
              image_label(program->installed->image).text, TRIAL_CRASHES);
    if (is_early) {
        upgrade->why = why;
        upgrade->current.has_lost_trial = true;
        handover_call_off(&upgrade->handover);
    } else {
        undo(program, &why);
    }
    return true;
}

void upgrade_step(struct program *program)
{
    struct upgrade *upgrade = &program->upgrade;

    for (;;) {
        enum handover_action action = handover_next(&upgrade->handover);

        if (action != HANDOVER_WAIT)
            carry_out(program, action);
        else if (upgrade->queued.number && !upgrade->current.number &&
                 !program->exclusive.has_paused && !queued_awaits_probe(program))
            begin(program);
        else if (!judge_trial(program))
            return;
    }
}
