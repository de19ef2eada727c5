/*
 * Upgrades on a fake clock. Processes answer in a random order, and some crash. Whatever happens,
 * no node number has two holders, the view is safe, and one image ends up serving.
 */
#include "abi/clock.h"
#include "daemon/program/handover.h"
#include "tests/unit/unit.h"

enum {
    ACTIVES = 3,
    MEMBERS = ACTIVES + 1,
    OLD = 0,
    NEW = 1,
    HISTORIES = 20000,
    MOST_EVENTS = 2000
};

struct world {
    uint64_t random, now;
    struct manifest manifests[2];
    struct lifecycle sides[2];
    struct view views[2];
    struct member members[2][MEMBERS];
    bool running[2][MEMBERS]; /* between `run` and `halted` */
    struct handover handover;
    int installed, init_is_on; /* a side; and its member that has OP_INIT, or -1 */
    unsigned crashes_left, new_crashes;
    bool stopped, reverted;
};

static bool chance(struct world *w, uint32_t one_in)
{
    return unit_random(&w->random, one_in) == 0;
}

static bool any_running(const struct world *w, int side)
{
    for (int i = 0; i < MEMBERS; i++)
        if (w->running[side][i])
            return true;
    return false;
}

static void check_action(struct world *w, int side, struct action action)
{
    if (action.kind == ACTION_RUN) {
        ck_assert(!w->running[!side][action.member]);
        ck_assert(w->handover.rolled || (side == w->installed && !any_running(w, !side)));
        w->running[side][action.member] = true;
    } else if (action.kind == ACTION_ZERO_VIEW) {
        ck_assert(side == w->installed && !any_running(w, OLD) && !any_running(w, NEW));
    } else if (action.kind == ACTION_INIT) {
        ck_assert(side == w->installed && !any_running(w, !side));
        for (int i = 0; i < ACTIVES; i++)
            if (w->sides[side].members[i].phase == PHASE_ONLINE)
                w->init_is_on = i;
    }
}

static void check_handover(struct world *w, enum handover_action action)
{
    if (action == HANDOVER_INSTALL) {
        ck_assert(w->handover.rolled || !any_running(w, OLD));
        w->installed = NEW;
    } else if (action == HANDOVER_REVERT) {
        ck_assert(!any_running(w, NEW));
        w->installed = OLD;
        w->reverted = true;
    } else if (action == HANDOVER_COMMIT) {
        ck_assert(w->installed == NEW && !any_running(w, OLD));
        ck_assert(w->sides[NEW].view->state == VIEW_READY && w->new_crashes == 0);
    }
}

static void settle(struct world *w)
{
    for (struct action action;;) {
        for (enum handover_action next; (next = handover_next(&w->handover)) != HANDOVER_WAIT;)
            check_handover(w, next);
        if (lifecycle_next(&w->sides[OLD], w->now, &action))
            check_action(w, OLD, action);
        else if (lifecycle_next(&w->sides[NEW], w->now, &action))
            check_action(w, NEW, action);
        else
            return;
    }
}

static void stop_running(struct world *w, int side, uint32_t i, bool in_order)
{
    if (w->running[side][i] && w->init_is_on == (int)i) {
        w->init_is_on = -1;
        view_end_init(w->sides[side].view, in_order);
    }
    w->running[side][i] = false;
}

/* One process does what it was last asked to, or else crashes. */
static void one_event(struct world *w)
{
    int side = (int)unit_random(&w->random, 2);
    uint32_t i = unit_random(&w->random, MEMBERS);
    struct lifecycle *lc = &w->sides[side];
    enum phase phase = lc->members[i].phase;
    bool crashes = phase != PHASE_DOWN && w->crashes_left > 0 && chance(w, 20);

    w->now += NS_PER_US;
    if (crashes || phase == PHASE_EXITING || phase == PHASE_KILLED) {
        w->crashes_left -= crashes;
        w->new_crashes += side == NEW && handover_undecided(&w->handover);
        stop_running(w, side, i, false);
        lifecycle_ended(lc, i, false, w->now);
    } else if (phase == PHASE_SPAWNED) {
        lifecycle_ready(lc, i);
    } else if (phase == PHASE_LAUNCHED) {
        lifecycle_online(lc, i);
    } else if (phase == PHASE_HALTING) {
        stop_running(w, side, i, true);
        lifecycle_halted(lc, i);
    } else if (w->running[side][i] && w->init_is_on == (int)i) {
        w->init_is_on = -1;
        view_end_init(lc->view, true);
    }
    settle(w);
}

static void set_up_side(struct world *w, int side)
{
    uint32_t actives = 1 + unit_random(&w->random, ACTIVES);
    bool standby = chance(w, 2);

    w->manifests[side] = (struct manifest){
        .restart = true, .ready_ms = 1000, .stop_ms = 1000, .reset_on_crash = chance(w, 4)};
    lifecycle_init(&w->sides[side], &w->manifests[side], &w->views[side], w->members[side],
                   MEMBERS);
    for (uint32_t i = actives; i < MEMBERS; i++)
        lifecycle_set_role(&w->sides[side], i, standby && i == ACTIVES ? ROLE_STANDBY : ROLE_NONE);
}

static bool has_come_to_rest(const struct world *w)
{
    const struct lifecycle *winner = &w->sides[w->installed];

    return w->handover.stage == HANDOVER_OVER &&
           (w->stopped ? lifecycle_state(winner) == STATE_STOPPED
                       : lifecycle_complete(winner) && lifecycle_state(winner) == STATE_RUNNING);
}

static void live_one_history(struct world *w)
{
    set_up_side(w, OLD);
    set_up_side(w, NEW);
    lifecycle_start(&w->sides[OLD]);
    settle(w);
    for (uint32_t events = unit_random(&w->random, 200); events > 0; events--)
        one_event(w);

    bool keeps_view = !chance(w, 3), troubled = chance(w, 2);
    bool resets = w->manifests[OLD].reset_on_crash || w->manifests[NEW].reset_on_crash;
    w->crashes_left = troubled ? 3 : 0;
    handover_begin(&w->handover, &w->sides[OLD], &w->sides[NEW], keeps_view,
                   keeps_view && !resets && chance(w, 2));
    settle(w);
    for (int events = 0; events < MOST_EVENTS && !has_come_to_rest(w); events++) {
        if (troubled && handover_undecided(&w->handover) && chance(w, 300)) {
            w->stopped = true;
            lifecycle_stop(&w->sides[OLD]);
        }
        w->handover.called_off |= troubled && chance(w, 300);
        one_event(w);
    }
    ck_assert(has_come_to_rest(w));
    ck_assert(w->handover.committed != w->reverted && (troubled || w->handover.committed));
    ck_assert_int_eq(lifecycle_state(&w->sides[!w->installed]), STATE_STOPPED);
}

START_TEST(every_history_ends_with_one_image_in_charge)
{
    unsigned rolls = 0, reverted_rolls = 0;

    for (uint64_t seed = 0; seed < HISTORIES; seed++) {
        struct world w = {.random = seed, .now = NS_PER_S, .init_is_on = -1};

        live_one_history(&w);
        rolls += w.handover.rolled;
        reverted_rolls += w.handover.rolled && w.reverted;
    }
    ck_assert_uint_gt(reverted_rolls, HISTORIES / 200);
    ck_assert_uint_gt(rolls, 2 * reverted_rolls);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, every_history_ends_with_one_image_in_charge);
}
