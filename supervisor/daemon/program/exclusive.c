#include "daemon/program/exclusive.h"

#include "daemon/mailbox/inbox.h"
#include "daemon/program/program.h"

void exclusive_start(struct program *program)
{
    TAILQ_INIT(&program->exclusive.works);
}

void exclusive_add(struct program *program, struct exclusive_work *work)
{
    TAILQ_INSERT_TAIL(&program->exclusive.works, work, link);
    program_touch(program);
}

void exclusive_withdraw(struct program *program, struct exclusive_work *work)
{
    TAILQ_REMOVE(&program->exclusive.works, work, link);
    program_touch(program);
}

void exclusive_run(struct program *program)
{
    struct exclusive *exclusive = &program->exclusive;
    struct lifecycle *lc = &program->pool->lifecycle;

    if (program->other || (!exclusive->has_paused && TAILQ_EMPTY(&exclusive->works)))
        return;
    for (struct exclusive_work *work; !lifecycle_runs_nodes(lc) && !lc->view->is_fed &&
                                      (work = TAILQ_FIRST(&exclusive->works));) {
        TAILQ_REMOVE(&exclusive->works, work, link);
        work->run(work, program);
    }
    exclusive->has_paused = !TAILQ_EMPTY(&exclusive->works);
    lifecycle_pause_all(lc, exclusive->has_paused);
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
           (lc->view->state == VIEW_STALE || program->exclusive.has_paused ||
            program_is_leaving(program) ||
            (replaces_view && upgrade->handover.stage == HANDOVER_DRAINING));
}

bool exclusive_hold_producers(struct program *program, uint64_t now)
{
    /* Before the wait, so that no producer finds the slot still there and its own feed bit gone. */
    if (program_is_leaving(program) && slot_state(program->slot) != MESH_ST_EMPTY) {
        mailbox_set_state(program->slot, MESH_ST_EMPTY);
        inbox_hold(program->slot, false, now);
    }
    return view_note_fed(program->installed->lifecycle.view,
                         !inbox_hold(program->slot, needs_hold(program), now));
}

static void clear_inbox(struct exclusive_work *work, struct program *program)
{
    work->run = NULL;
    if (inbox_clear_if_ruined(program->slot))
        log_note(program->log, "something wrote over its inbox, which is now empty");
}

void exclusive_tick(struct program *program)
{
    struct exclusive_work *clearing = &program->exclusive.clearing;

    if (!inbox_audit(program->slot) && !clearing->run) {
        clearing->run = clear_inbox;
        exclusive_add(program, clearing);
    }
}
