#include "daemon/program/quiet.h"

#include "daemon/mailbox/inbox.h"
#include "daemon/program/program.h"

void quiet_add(struct program *program, struct quiet_work *work)
{
    TAILQ_INSERT_TAIL(&program->quiet.works, work, link);
    program->touched = true;
}

void quiet_withdraw(struct program *program, struct quiet_work *work)
{
    TAILQ_REMOVE(&program->quiet.works, work, link);
    program->touched = true;
}

static void do_works(struct program *program)
{
    struct quiet *quiet = &program->quiet;
    struct lifecycle *lc = &program->crew->lifecycle;

    if (program->other || (!quiet->has_benched && TAILQ_EMPTY(&quiet->works)))
        return;
    for (struct quiet_work *work;
         !lifecycle_runs_nodes(lc) && !lc->view_is_fed && (work = TAILQ_FIRST(&quiet->works));) {
        TAILQ_REMOVE(&quiet->works, work, link);
        work->run(work, program);
    }
    quiet->has_benched = !TAILQ_EMPTY(&quiet->works);
    lifecycle_bench_all(lc, quiet->has_benched);
}

/*
 * Only once our own nodes have halted, so that producers are kept waiting no longer than need be.
 */
static bool needs_hold(const struct program *program)
{
    const struct lifecycle *lc = &program->installed->lifecycle;
    const struct upgrade *upgrade = &program->upgrade;
    bool replaces_view = program->other && upgrade->swap.slot && !upgrade->swap.keeps_view;

    if (replaces_view && upgrade->swap.made)
        return true;
    return !lifecycle_runs_nodes(lc) &&
           (lc->view == VIEW_STALE || program->quiet.has_benched || program_is_leaving(program) ||
            (replaces_view && upgrade->handover.stage == HANDOVER_DRAINING));
}

/* True if that changed whether the view may be touched. */
static bool steer_hold(struct program *program, uint64_t now)
{
    struct lifecycle *lc = &program->installed->lifecycle;
    bool was_fed = lc->view_is_fed;

    /* Before the wait, so that no producer finds the slot still there and its own feed bit gone. */
    if (program_is_leaving(program) && slot_state(program->slot) != MESH_ST_EMPTY) {
        mailbox_set_state(program->slot, MESH_ST_EMPTY);
        inbox_hold(program->slot, false, now);
    }
    lc->view_is_fed = !inbox_hold(program->slot, needs_hold(program), now);
    return lc->view_is_fed != was_fed;
}

void quiet_step(struct program *program, uint64_t now)
{
    steer_hold(program, now);
    do {
        do_works(program);
        upgrade_step(program);
        do_works(program);
    } while (steer_hold(program, now));
}

static void clear_inbox(struct quiet_work *work, struct program *program)
{
    work->run = NULL;
    if (inbox_clear_if_ruined(program->slot))
        log_note(program->log, "something wrote over its inbox, which is now empty");
}

void quiet_tick(struct program *program)
{
    struct quiet_work *clearing = &program->quiet.clearing;

    if (!inbox_audit(program->slot) && !clearing->run) {
        clearing->run = clear_inbox;
        quiet_add(program, clearing);
    }
}
