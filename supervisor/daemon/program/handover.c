#include "daemon/program/handover.h"

void handover_begin(struct handover *handover, struct lifecycle *old, struct lifecycle *next,
                    bool keeps_view, bool may_roll)
{
    *handover = (struct handover){.old = old,
                                  .next = next,
                                  .keeps_view = keeps_view,
                                  .may_roll = may_roll,
                                  .stage = HANDOVER_PREPARING,
                                  .proves = old->wanted};
    lifecycle_pause_all(next, true);
    if (handover->proves)
        lifecycle_start(next);
}

void handover_call_off(struct handover *handover)
{
    handover->called_off = true;
}

bool handover_undecided(const struct handover *handover)
{
    return handover->stage >= HANDOVER_PREPARING && handover->stage <= HANDOVER_PROVING;
}

bool handover_new_serves(const struct handover *handover)
{
    return handover->rolled && handover_undecided(handover) && lifecycle_serving(handover->next);
}

/* A crash on a caller's bad input is not the image's failure, unless it would cost us the view. */
static bool has_failed(const struct handover *handover)
{
    const struct lifecycle *next = handover->next;

    return handover->called_off || (handover->proves && !handover->old->wanted) ||
           next->failures > 0 || next->given_up || next->view->state == VIEW_STALE;
}

static void dismiss(struct lifecycle *lc)
{
    lifecycle_wind_down(lc);
    lifecycle_set_dormant(lc, true);
}

static enum handover_action install(struct handover *handover, enum handover_stage stage)
{
    /* In a roll the old image may still have active members to fill, and the slot suits it too. */
    lifecycle_set_dormant(handover->old, !handover->rolled);
    view_succeed(handover->next->view, handover->old->view, handover->keeps_view);
    handover->stage = stage;
    return HANDOVER_INSTALL;
}

static enum handover_action drain(struct handover *handover)
{
    struct lifecycle *old = handover->old;

    /* A view that is to be kept is first zeroed, if that is due. */
    if (lifecycle_runs_nodes(old) ||
        (handover->keeps_view ? old->view->state == VIEW_STALE : old->view->is_fed))
        return HANDOVER_WAIT;
    lifecycle_pause_all(handover->next, false);
    return install(handover, HANDOVER_PROVING);
}

static enum handover_action prepare(struct handover *handover)
{
    if (handover->proves && !lifecycle_all_ready(handover->next))
        return HANDOVER_WAIT;
    if (handover->proves && handover->may_roll && lifecycle_serving(handover->old)) {
        handover->rolled = true;
        handover->members_left = handover->next->count - 1;
        return install(handover, HANDOVER_ROLLING);
    }
    lifecycle_pause_all(handover->old, true);
    handover->stage = HANDOVER_DRAINING;
    return drain(handover);
}

static enum handover_action prove(struct handover *handover)
{
    if (handover->proves && !lifecycle_complete(handover->next))
        return HANDOVER_WAIT;
    lifecycle_take_over(handover->next, handover->old);
    dismiss(handover->old);
    handover->committed = true;
    handover->stage = HANDOVER_CLEARING;
    return HANDOVER_COMMIT;
}

/* From the top, so that a pool that grows has its new nodes before it is short of an old one. */
static enum handover_action roll(struct handover *handover)
{
    for (; handover->members_left > 0; handover->members_left--) {
        uint32_t member = handover->members_left - 1;
        const struct member *heir = &handover->next->members[member];

        lifecycle_pause(handover->old, member, true);
        if (lifecycle_member_runs_nodes(handover->old, member))
            return HANDOVER_WAIT;
        lifecycle_pause(handover->next, member, false);
        if (heir->role == ROLE_ACTIVE && heir->phase != PHASE_ONLINE && !heir->renewing)
            return HANDOVER_WAIT;
    }
    lifecycle_pause_all(handover->next, false);
    handover->stage = HANDOVER_PROVING;
    return prove(handover);
}

static enum handover_action retreat(struct handover *handover)
{
    /* stop_ms bounds a stop or a restart, whichever image holds the task. */
    if (!handover->old->wanted || handover->old->stops != handover->old_stops)
        lifecycle_stop(handover->next);
    if (lifecycle_runs_nodes(handover->next))
        return HANDOVER_WAIT;
    lifecycle_set_dormant(handover->old, false);
    lifecycle_pause_all(handover->old, false);
    handover->stage = HANDOVER_CLEARING;
    return HANDOVER_REVERT;
}

static enum handover_action clear(struct handover *handover)
{
    if (lifecycle_state(handover->committed ? handover->old : handover->next) != STATE_STOPPED)
        return HANDOVER_WAIT;
    handover->stage = HANDOVER_OVER;
    return HANDOVER_CLEAR;
}

enum handover_action handover_next(struct handover *handover)
{
    static enum handover_action (*const stages[])(struct handover *) = {
        [HANDOVER_PREPARING] = prepare,  [HANDOVER_DRAINING] = drain,
        [HANDOVER_ROLLING] = roll,       [HANDOVER_PROVING] = prove,
        [HANDOVER_RETREATING] = retreat, [HANDOVER_CLEARING] = clear,
    };

    if (handover->stage == HANDOVER_OVER)
        return HANDOVER_WAIT;
    if (!handover_undecided(handover) || !has_failed(handover))
        return stages[handover->stage](handover);
    dismiss(handover->next);
    handover->old_stops = handover->old->stops;
    handover->stage = HANDOVER_RETREATING;
    return HANDOVER_GIVE_UP;
}
