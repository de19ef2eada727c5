/* The lifecycle on a fake clock, with fake processes that check every order that they are given. */
#include "abi/clock.h"
#include "base/array.h"
#include "daemon/pool/lifecycle.h"
#include "tests/unit/unit.h"

#include <string.h>

enum {
    MOST_MEMBERS = 4,
    BACKOFF_MS = 100,
    BACKOFF_MAX_MS = 1000,
    READY_MS = 5000,
    STOP_MS = 300,
    SEEDS = 100,
    EVENTS = 400
};

struct fake {
    bool alive, ready, running, online;
    bool told_to_halt, told_to_exit, killed;
};

/* Check runs each test in a process of its own. */
static struct manifest manifest = {.restart = true,
                                   .backoff_ms = BACKOFF_MS,
                                   .backoff_max_ms = BACKOFF_MAX_MS,
                                   .ready_ms = READY_MS,
                                   .stop_ms = STOP_MS};
static struct lifecycle lc;
static struct view view;
static struct member members[MOST_MEMBERS];
static struct fake fakes[MOST_MEMBERS];
static uint64_t now;
static bool wanted, init_out, initialised;
static char orders[256]; /* since they were last looked at */

/* ck_assert reports each success through a file, which is too slow for this many. */
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            ck_abort_msg("%s, after the orders: %s", #condition, orders);                          \
    } while (0)

static bool any_running(void)
{
    for (uint32_t i = 0; i < lc.count; i++)
        if (fakes[i].running)
            return true;
    return false;
}

static bool any_alive(void)
{
    for (uint32_t i = 0; i < lc.count; i++)
        if (fakes[i].alive)
            return true;
    return false;
}

static bool is_allowed(enum action_kind kind, const struct fake *fake)
{
    bool listening = fake->alive && !fake->killed && !fake->told_to_exit;

    switch (kind) {
    case ACTION_SPAWN:
        return wanted && !fake->alive;
    case ACTION_ADOPT: /* these tests have no standby */
        return false;
    case ACTION_RUN:
        return wanted && listening && fake->ready && !fake->running;
    case ACTION_HALT:
        return listening && fake->running && !fake->told_to_halt;
    case ACTION_EXIT:
        return listening && fake->ready && !fake->running;
    case ACTION_TERMINATE:
        return listening && !fake->ready;
    case ACTION_KILL:
        return fake->alive && !fake->killed;
    case ACTION_ZERO_VIEW:
        return !any_running();
    case ACTION_INIT:
        return any_running() && !init_out && !initialised;
    }
    return false;
}

static void obey(enum action_kind kind, struct fake *fake)
{
    static const char *const names[] = {
        [ACTION_SPAWN] = "spawn ",    [ACTION_RUN] = "run ",        [ACTION_HALT] = "halt ",
        [ACTION_EXIT] = "exit ",      [ACTION_TERMINATE] = "term ", [ACTION_KILL] = "kill ",
        [ACTION_ZERO_VIEW] = "zero ", [ACTION_INIT] = "init ",
    };

    strncat(orders, names[kind], sizeof orders - strlen(orders) - 1);
    REQUIRE(is_allowed(kind, fake));
    fake->alive |= kind == ACTION_SPAWN;
    fake->running |= kind == ACTION_RUN;
    fake->told_to_halt |= kind == ACTION_HALT;
    fake->told_to_exit |= kind == ACTION_EXIT || kind == ACTION_TERMINATE;
    fake->killed |= kind == ACTION_KILL;
    init_out |= kind == ACTION_INIT;
    initialised &= kind != ACTION_ZERO_VIEW;
}

static void settle(void)
{
    for (struct action action; lifecycle_next(&lc, now, &action);)
        obey(action.kind, &fakes[action.member]);

    enum state state = lifecycle_state(&lc);
    REQUIRE(lifecycle_deadline(&lc) > now);
    REQUIRE(!lifecycle_serving(&lc) || (wanted && initialised && any_running()));
    REQUIRE(state != STATE_RUNNING || lifecycle_serving(&lc));
    REQUIRE((state == STATE_STOPPED) == (!wanted && !any_alive()));
    REQUIRE((state != STATE_FAILED && state != STATE_BACKOFF) || !any_alive());
}

static void expect(const char *expected, enum state state)
{
    ck_assert_str_eq(orders, expected);
    ck_assert_str_eq(lifecycle_state_name(lifecycle_state(&lc)), lifecycle_state_name(state));
    orders[0] = '\0';
}

static void wish(void (*what)(struct lifecycle *))
{
    if (what != lifecycle_reset_view)
        wanted = what != lifecycle_stop;
    what(&lc);
    settle();
}

static void pass_ms(uint64_t ms)
{
    now += ms * NS_PER_MS;
    settle();
}

/* As the dispatcher does, when it takes the tickets back. */
static void fail_abandoned_init(void)
{
    if (init_out && !any_running()) {
        init_out = false;
        view_end_init(lc.view, false);
    }
}

static enum ending end(uint32_t member, bool on_a_call)
{
    enum ending ending = lifecycle_ended(&lc, member, on_a_call, now);

    fakes[member] = (struct fake){0};
    fail_abandoned_init();
    settle();
    return ending;
}

/* Takes the next step that a good worker would. False if it has nothing to do. */
static bool advance(uint32_t member)
{
    struct fake *fake = &fakes[member];

    if (fake->killed || fake->told_to_exit) {
        end(member, false);
    } else if (fake->alive && !fake->ready) {
        fake->ready = true;
        lifecycle_ready(&lc, member);
    } else if (fake->running && !fake->online) {
        fake->online = true;
        lifecycle_online(&lc, member);
    } else if (fake->running && init_out) {
        init_out = false;
        initialised = true;
        view_end_init(lc.view, true);
    } else if (fake->told_to_halt) {
        fake->running = fake->online = fake->told_to_halt = false;
        fail_abandoned_init();
        lifecycle_halted(&lc, member);
    } else {
        return false;
    }
    settle();
    return true;
}

static void cooperate(void)
{
    for (bool moved = true; moved;) {
        moved = false;
        for (uint32_t i = 0; i < lc.count; i++)
            moved |= advance(i);
    }
}

static void begin(uint32_t count)
{
    memset(fakes, 0, sizeof fakes);
    init_out = initialised = false;
    now = NS_PER_S;
    view = (struct view){0};
    lifecycle_init(&lc, &manifest, &view, members, count);
    wish(lifecycle_start);
}

static void begin_running(uint32_t count)
{
    begin(count);
    cooperate();
    orders[0] = '\0';
}

START_TEST(init_runs_at_the_first_start_and_not_at_a_restart)
{
    begin(1);
    expect("spawn ", STATE_STARTING);
    cooperate();
    expect("run init ", STATE_RUNNING);
    ck_assert_uint_eq(lifecycle_deadline(&lc), CLOCK_NEVER);
    wish(lifecycle_restart);
    expect("halt ", STATE_STOPPING);
    cooperate();
    expect("exit spawn run ", STATE_RUNNING);
}
END_TEST

START_TEST(the_delay_doubles_and_stays_at_its_maximum)
{
    uint64_t delay = BACKOFF_MS;

    begin(1);
    for (int i = 0; i < 100; i++, delay = clock_earlier(2 * delay, BACKOFF_MAX_MS)) {
        expect("spawn ", STATE_STARTING);
        ck_assert_int_eq(end(0, false), ENDING_CRASH);
        ck_assert_uint_eq(lifecycle_next_start(&lc), now + delay * NS_PER_MS);
        pass_ms(delay - 1);
        expect("", STATE_BACKOFF);
        pass_ms(1);
    }
}
END_TEST

static const struct {
    uint64_t ran_ms;
    bool on_a_call, at_once;
} crashes[] = {{999, false, false}, {1000, false, true}, {0, true, true}};

START_TEST(a_second_of_running_or_a_callers_task_excuses_a_crash)
{
    begin_running(1);
    pass_ms(crashes[_i].ran_ms);
    end(0, crashes[_i].on_a_call);
    expect(crashes[_i].at_once ? "spawn " : "",
           crashes[_i].at_once ? STATE_STARTING : STATE_BACKOFF);
}
END_TEST

START_TEST(a_slow_start_up_does_not_count_as_running)
{
    begin(1);
    pass_ms(READY_MS - 1);
    expect("spawn ", STATE_STARTING);
    pass_ms(1);
    ck_assert_int_eq(end(0, false), ENDING_NOT_READY);
    expect("kill ", STATE_BACKOFF);
}
END_TEST

START_TEST(ready_ms_does_not_end_a_task_that_began_before_all_nodes_were_online)
{
    begin_running(1);
    end(0, true);
    advance(0);
    expect("spawn run ", STATE_STARTING);
    lifecycle_pause(&lc, 0, true);
    pass_ms(0);
    pass_ms(READY_MS + 1);
    ck_assert_str_eq(orders, "halt ");
}
END_TEST

START_TEST(max_failures_counts_only_those_in_a_row)
{
    manifest.max_failures = 2;
    begin(1);
    end(0, false);
    pass_ms(BACKOFF_MS);
    cooperate();
    pass_ms(1000);
    end(0, false);
    end(0, false);
    expect("spawn spawn run init spawn ", STATE_BACKOFF);
    pass_ms(BACKOFF_MS);
    end(0, false);
    expect("spawn ", STATE_FAILED);
    wish(lifecycle_start);
    end(0, false);
    expect("spawn ", STATE_BACKOFF);
}
END_TEST

START_TEST(a_good_run_is_remembered_when_a_reset_has_to_kill_it)
{
    manifest.max_failures = 2;
    begin(1);
    end(0, false);
    pass_ms(BACKOFF_MS);
    cooperate();
    pass_ms(1000);
    wish(lifecycle_reset_view);
    pass_ms(STOP_MS);
    ck_assert_int_eq(end(0, false), ENDING_FORCED);
    orders[0] = '\0';
    end(0, false);
    expect("", STATE_BACKOFF);
}
END_TEST

START_TEST(a_stop_beats_a_pending_restart)
{
    begin_running(1);
    end(0, false);
    wish(lifecycle_stop);
    pass_ms(BACKOFF_MAX_MS);
    expect("", STATE_STOPPED);
    ck_assert_uint_eq(lifecycle_deadline(&lc), CLOCK_NEVER);
}
END_TEST

START_TEST(one_stop_ms_covers_both_halting_and_exiting)
{
    begin_running(1);
    wish(lifecycle_stop);
    pass_ms(STOP_MS - 1);
    advance(0);
    wish(lifecycle_stop);
    expect("halt exit ", STATE_STOPPING);
    pass_ms(1);
    ck_assert_int_eq(end(0, false), ENDING_FORCED);
    expect("kill ", STATE_STOPPED);
    ck_assert_uint_eq(lc.crashes_in_a_row, 0);
}
END_TEST

START_TEST(a_streak_of_bad_inputs_ends_only_with_an_answer)
{
    begin_running(1);
    end(0, true);
    cooperate();
    pass_ms(2000);
    ck_assert_uint_eq(lc.crashes_in_a_row, 1);
    lifecycle_call_answered(&lc);
    ck_assert_uint_eq(lc.crashes_in_a_row, 0);
}
END_TEST

START_TEST(the_others_serve_while_one_member_waits)
{
    begin_running(2);
    end(1, false);
    expect("", STATE_RUNNING);
    pass_ms(BACKOFF_MS);
    cooperate();
    expect("spawn run ", STATE_RUNNING);
}
END_TEST

START_TEST(a_reset_after_a_crash_halts_the_others_first)
{
    manifest.reset_on_crash = true;
    begin_running(2);
    end(0, true);
    advance(0);
    expect("spawn halt ", STATE_STARTING);
    cooperate();
    expect("zero run run init ", STATE_RUNNING);
}
END_TEST

START_TEST(giving_up_ends_the_other_members)
{
    manifest.restart = false;
    begin_running(2);
    end(0, true);
    expect("halt ", STATE_STOPPING);
    cooperate();
    expect("exit ", STATE_FAILED);
}
END_TEST

static void evict(uint32_t member)
{
    lifecycle_evict(&lc, member);
    settle();
}

/* Each time within a second of its start and on no known call, which makes a crash a failure. */
START_TEST(an_evicted_process_is_replaced_at_once_however_often)
{
    manifest.restart = _i;
    manifest.max_failures = 1;
    begin_running(1);
    for (int i = 0; i < 3; i++) {
        evict(0);
        ck_assert_int_eq(end(0, false), ENDING_EVICTED);
        expect("kill spawn ", STATE_STARTING);
        cooperate();
        expect("run ", STATE_RUNNING);
    }
}
END_TEST

START_TEST(evictions_do_not_lengthen_the_next_delay)
{
    begin_running(1);
    for (int i = 0; i < 3; i++) {
        evict(0);
        cooperate();
    }
    end(0, false);
    ck_assert_uint_eq(lifecycle_next_start(&lc), now + BACKOFF_MS * NS_PER_MS);
}
END_TEST

START_TEST(an_eviction_spares_the_other_members)
{
    manifest.restart = false;
    begin_running(2);
    evict(1);
    end(1, true);
    expect("kill spawn ", STATE_RUNNING);
}
END_TEST

START_TEST(an_eviction_resets_the_view_as_any_crash_does)
{
    manifest.reset_on_crash = true;
    begin_running(1);
    evict(0);
    cooperate();
    ck_assert_ptr_nonnull(strstr(orders, "zero run init "));
}
END_TEST

START_TEST(a_process_that_is_evicted_during_a_stop_is_not_replaced)
{
    begin_running(1);
    wish(lifecycle_stop);
    evict(0);
    ck_assert_int_eq(end(0, true), ENDING_EVICTED);
    expect("halt kill ", STATE_STOPPED);
}
END_TEST

static void something_happens(uint64_t *seed)
{
    static void (*const wishes[])(struct lifecycle *) = {
        lifecycle_start, lifecycle_start, lifecycle_stop, lifecycle_restart, lifecycle_reset_view};
    uint32_t member = unit_random(seed, lc.count), kind = unit_random(seed, 20);

    orders[0] = '\0';
    if (kind == 0) {
        wish(wishes[unit_random(seed, ARRAY_LEN(wishes))]);
    } else if (kind == 1 && fakes[member].alive) {
        end(member, fakes[member].online && unit_random(seed, 2));
    } else if (kind == 2 && unit_random(seed, 2) == 0) {
        (unit_random(seed, 2) ? lifecycle_misbehaved : lifecycle_evict)(&lc, member);
        settle();
    } else if (kind < 6) {
        pass_ms(unit_random(seed, kind == 3 ? READY_MS : STOP_MS));
    } else {
        advance(member);
    }
}

static void require_a_restart_to_recover(void)
{
    wish(lifecycle_restart);
    cooperate();
    REQUIRE(lifecycle_state(&lc) == STATE_RUNNING && lifecycle_deadline(&lc) == CLOCK_NEVER);
    for (uint32_t i = 0; i < lc.count; i++)
        REQUIRE(fakes[i].online);
}

static void require_a_stop_to_end_hung_processes(void)
{
    wish(lifecycle_stop);
    pass_ms(STOP_MS);
    for (uint32_t i = 0; i < lc.count; i++)
        REQUIRE(fakes[i].killed == fakes[i].alive);
    cooperate();
    REQUIRE(lifecycle_state(&lc) == STATE_STOPPED && lifecycle_deadline(&lc) == CLOCK_NEVER);
}

START_TEST(any_history_gets_only_legal_orders_and_can_be_ended)
{
    for (uint64_t run = 0; run < SEEDS; run++) {
        uint64_t seed = run;

        manifest.restart = unit_random(&seed, 5) > 0;
        manifest.max_failures = unit_random(&seed, 4);
        manifest.reset_on_crash = unit_random(&seed, 2);
        begin((uint32_t)_i);
        for (int i = 0; i < EVENTS; i++)
            something_happens(&seed);
        if (run % 2)
            require_a_restart_to_recover();
        else
            require_a_stop_to_end_hung_processes();
    }
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, init_runs_at_the_first_start_and_not_at_a_restart);
    tcase_add_test(tests, the_delay_doubles_and_stays_at_its_maximum);
    tcase_add_loop_test(tests, a_second_of_running_or_a_callers_task_excuses_a_crash, 0,
                        ARRAY_LEN(crashes));
    tcase_add_test(tests, a_slow_start_up_does_not_count_as_running);
    tcase_add_test(tests, ready_ms_does_not_end_a_task_that_began_before_all_nodes_were_online);
    tcase_add_test(tests, max_failures_counts_only_those_in_a_row);
    tcase_add_test(tests, a_good_run_is_remembered_when_a_reset_has_to_kill_it);
    tcase_add_test(tests, a_stop_beats_a_pending_restart);
    tcase_add_test(tests, one_stop_ms_covers_both_halting_and_exiting);
    tcase_add_test(tests, a_streak_of_bad_inputs_ends_only_with_an_answer);
    tcase_add_test(tests, the_others_serve_while_one_member_waits);
    tcase_add_test(tests, a_reset_after_a_crash_halts_the_others_first);
    tcase_add_test(tests, giving_up_ends_the_other_members);
    tcase_add_loop_test(tests, an_evicted_process_is_replaced_at_once_however_often, 0, 2);
    tcase_add_test(tests, evictions_do_not_lengthen_the_next_delay);
    tcase_add_test(tests, an_eviction_spares_the_other_members);
    tcase_add_test(tests, an_eviction_resets_the_view_as_any_crash_does);
    tcase_add_test(tests, a_process_that_is_evicted_during_a_stop_is_not_replaced);
    tcase_add_loop_test(tests, any_history_gets_only_legal_orders_and_can_be_ended, 1,
                        MOST_MEMBERS + 1);
}
