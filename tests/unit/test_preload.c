/* A pool with templates, on a fake clock, through random histories. */
#include "daemon/pool/preload.h"
#include "tests/unit/unit.h"

enum {
    ACTIVES = 2,
    FIRST_TEMPLATE = ACTIVES,
    STANDBY = FIRST_TEMPLATE + PRELOAD_MEMBERS,
    MEMBERS,
    HISTORIES = 300,
    EVENTS = 400,
    CALM_TURNS = 40,
};

struct world {
    struct manifest manifest;
    struct lifecycle lc;
    struct preload preload;
    struct view view;
    struct member members[MEMBERS];
    uint64_t now, random;
    uint32_t renewals;
};

static bool is_for_templates(uint32_t member)
{
    return member >= FIRST_TEMPLATE && member < STANDBY;
}

static void check_spawn(const struct world *w, uint32_t member)
{
    if (is_for_templates(member))
        ck_assert_int_eq(w->members[member].role, ROLE_TEMPLATE);
    else if (!w->preload.refusal[0])
        ck_assert_int_ge(lifecycle_template(&w->lc), 0);
}

static void carry_out_actions(struct world *w)
{
    struct action action;
    uint32_t current = w->preload.current;

    for (int count = 0;
         preload_step(&w->preload, w->now), lifecycle_next(&w->lc, w->now, &action);) {
        ck_assert_int_lt(++count, 100);
        if (action.kind == ACTION_SPAWN)
            check_spawn(w, action.member);
        if (action.kind == ACTION_RUN || action.kind == ACTION_ADOPT)
            ck_assert_uint_lt(action.member, ACTIVES);
    }
    w->renewals += w->preload.current != current;
    /* Or the supervisor would spin. Only a fork ahead of need falls due as the pool comes up. */
    if (w->members[STANDBY].phase != PHASE_DOWN || !w->lc.up)
        ck_assert_uint_gt(lifecycle_deadline(&w->lc), w->now);
}

static void end(struct world *w, uint32_t member, bool on_a_call)
{
    if (w->members[member].phase == PHASE_DOWN)
        return;
    enum view_state before = w->view.state;
    enum ending ending = lifecycle_ended(&w->lc, member, on_a_call, w->now);
    preload_note_end(&w->preload, member, ending_is_crash(ending));
    if (w->members[member].role == ROLE_TEMPLATE)
        ck_assert_int_eq(w->view.state, before);
    if (!lifecycle_runs_nodes(&w->lc))
        view_end_init(&w->view, false);
}

/* What a healthy process would do next. */
static void behave(struct world *w, uint32_t member)
{
    enum phase phase = w->members[member].phase;

    if (phase == PHASE_EXITING || phase == PHASE_KILLED)
        end(w, member, false);
    else if (phase == PHASE_ONLINE)
        view_end_init(&w->view, true);
    lifecycle_ready(&w->lc, member);
    lifecycle_online(&w->lc, member);
    lifecycle_halted(&w->lc, member);
}

static void do_something(struct world *w, bool may_refuse)
{
    uint32_t member = unit_random(&w->random, MEMBERS), dice = unit_random(&w->random, 100);

    if (dice < 75)
        behave(w, member);
    else if (dice < 85)
        end(w, member, dice % 2 && member < ACTIVES);
    else if (dice < 92)
        w->now += unit_random(&w->random, 3000) * NS_PER_MS;
    else if (dice < 95)
        w->preload.crashes += PRELOAD_CRASHES_TO_RENEW;
    else if (dice < 99)
        (dice == 95 ? lifecycle_stop : dice == 96 ? lifecycle_restart : lifecycle_start)(&w->lc);
    else if (may_refuse && w->members[member].role == ROLE_TEMPLATE &&
             w->members[member].phase == PHASE_SPAWNED)
        preload_refuse(&w->preload, member, "of a thread");
    carry_out_actions(w);
}

static void calm_down(struct world *w)
{
    for (int turn = 0; turn < CALM_TURNS; turn++) {
        w->now += NS_PER_MS * w->manifest.backoff_max_ms;
        for (uint32_t member = 0; member < MEMBERS; member++) {
            carry_out_actions(w);
            behave(w, member);
        }
    }
    carry_out_actions(w);
}

static uint32_t live_a_history(uint64_t seed)
{
    struct world w = {.manifest = {.preload = true,
                                   .restart = true,
                                   .standby = seed % 2,
                                   .reset_on_crash = seed % 3 == 0,
                                   .backoff_ms = 10,
                                   .backoff_max_ms = 100,
                                   .ready_ms = 5000,
                                   .stop_ms = 1000},
                      .now = NS_PER_S,
                      .random = seed};

    lifecycle_init(&w.lc, &w.manifest, &w.view, w.members, MEMBERS);
    lifecycle_set_role(&w.lc, STANDBY, ROLE_STANDBY);
    preload_init(&w.preload, &w.lc, FIRST_TEMPLATE);
    for (int i = 0; i < EVENTS; i++)
        do_something(&w, seed % 5 == 0);

    lifecycle_start(&w.lc);
    calm_down(&w);
    ck_assert_msg(lifecycle_complete(&w.lc) && lifecycle_state(&w.lc) == STATE_RUNNING, "seed %u",
                  (unsigned)seed);
    ck_assert_int_eq(lifecycle_template(&w.lc), w.preload.refusal[0] ? -1 : (int)w.preload.current);
    ck_assert_int_eq(w.members[w.preload.next].phase, PHASE_DOWN);
    lifecycle_stop(&w.lc);
    calm_down(&w);
    ck_assert_int_eq(lifecycle_state(&w.lc), STATE_STOPPED);
    return w.renewals;
}

START_TEST(any_history_forks_only_from_a_template_and_ends_with_one)
{
    uint32_t renewals = 0;

    for (uint64_t seed = 1; seed <= HISTORIES; seed++)
        renewals += live_a_history(seed);
    ck_assert_uint_gt(renewals, HISTORIES / 4);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, any_history_forks_only_from_a_template_and_ends_with_one);
}
