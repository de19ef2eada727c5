/* The lifecycle of a pool on a fake clock: roles, the standby, reruns and spent processes. */
#include "abi/clock.h"
#include "daemon/pool/lifecycle.h"
#include "tests/unit/unit.h"

#include <stdio.h>
#include <string.h>

enum {
    MEMBERS = 4,
    STANDBY = MEMBERS - 1,
    BACKOFF_MS = 100,
    READY_MS = 5000,
    STOP_MS = 300,
    STANDBY_DELAY_MS = 5,
    AN_HOUR_MS = 3600 * 1000,
};

/* Check runs each test in a process of its own. */
static struct manifest manifest = {.restart = true,
                                   .backoff_ms = BACKOFF_MS,
                                   .backoff_max_ms = 10 * BACKOFF_MS,
                                   .ready_ms = READY_MS,
                                   .stop_ms = STOP_MS};
static struct lifecycle lc;
static struct view view;
static struct member members[MEMBERS];
static uint64_t now = NS_PER_S;

/* Takes every action that is due. Each is spelt with its member, as in "spawn0 spawn1". */
static const char *orders(void)
{
    static const char *const names[] = {
        [ACTION_SPAWN] = "spawn", [ACTION_ADOPT] = "adopt",    [ACTION_RUN] = "run",
        [ACTION_HALT] = "halt",   [ACTION_EXIT] = "exit",      [ACTION_TERMINATE] = "term",
        [ACTION_KILL] = "kill",   [ACTION_ZERO_VIEW] = "zero", [ACTION_INIT] = "init",
    };
    static char text[256];

    text[0] = '\0';
    for (struct action action; lifecycle_next(&lc, now, &action);) {
        size_t len = strlen(text);

        snprintf(text + len, sizeof text - len, "%s%s%u", len > 0 ? " " : "", names[action.kind],
                 action.member);
    }
    ck_assert_uint_gt(lifecycle_deadline(&lc), now);
    return text;
}

#define EXPECT(expected) ck_assert_str_eq(orders(), expected)

static void pass_ms(uint64_t ms)
{
    now += ms * NS_PER_MS;
}

static void begin(uint32_t actives, bool standby)
{
    view = (struct view){0};
    lifecycle_init(&lc, &manifest, &view, members, MEMBERS);
    for (uint32_t i = actives; i < MEMBERS; i++)
        lifecycle_set_role(&lc, i, standby && i == STANDBY ? ROLE_STANDBY : ROLE_NONE);
    lifecycle_start(&lc);
}

static void report_for_all(void (*event)(struct lifecycle *, uint32_t), uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        event(&lc, i);
    orders();
}

static void bring_up(uint32_t actives, bool standby)
{
    begin(actives, standby);
    orders();
    report_for_all(lifecycle_ready, MEMBERS);
    report_for_all(lifecycle_online, actives);
    view_end_init(lc.view, true);
    EXPECT("");
    ck_assert(lifecycle_complete(&lc));
}

static enum ending end(uint32_t member)
{
    return lifecycle_ended(&lc, member, false, now);
}

START_TEST(a_first_start_waits_for_the_standby_which_never_runs)
{
    begin(1, true);
    EXPECT("spawn0 spawn3");
    lifecycle_ready(&lc, 0);
    EXPECT("run0");
    lifecycle_online(&lc, 0);
    EXPECT("init0");
    view_end_init(lc.view, true);
    EXPECT("");
    ck_assert(lifecycle_serving(&lc));
    ck_assert_int_eq(lifecycle_state(&lc), STATE_STARTING);

    lifecycle_ready(&lc, STANDBY);
    EXPECT("");
    ck_assert_int_eq(lifecycle_state(&lc), STATE_RUNNING);
    pass_ms(AN_HOUR_MS);
    EXPECT("");
}
END_TEST

START_TEST(the_standby_takes_over_at_once_and_the_next_is_started_later)
{
    bring_up(2, true);
    lifecycle_ended(&lc, 1, true, now);
    EXPECT("adopt1 run1");
    lifecycle_online(&lc, 1);
    pass_ms(STANDBY_DELAY_MS);
    EXPECT("spawn3");
    ck_assert_int_eq(lifecycle_state(&lc), STATE_RUNNING);
}
END_TEST

START_TEST(after_a_failure_it_is_the_next_standby_that_waits_out_the_delay)
{
    bring_up(1, true);
    end(0);
    EXPECT("adopt0 run0");
    pass_ms(BACKOFF_MS - 1);
    EXPECT("");
    pass_ms(1);
    EXPECT("spawn3");
}
END_TEST

START_TEST(one_standby_fills_one_seat)
{
    bring_up(3, true);
    lifecycle_ended(&lc, 0, true, now);
    lifecycle_ended(&lc, 2, true, now);
    EXPECT("adopt0 run0 spawn2");
}
END_TEST

START_TEST(a_standby_that_is_adopted_during_its_set_up_keeps_its_ready_ms)
{
    begin(1, true);
    EXPECT("spawn0 spawn3");
    pass_ms(READY_MS - 1);
    end(0);
    EXPECT("adopt0");
    pass_ms(1);
    EXPECT("kill0");
    ck_assert_int_eq(end(0), ENDING_NOT_READY);
}
END_TEST

START_TEST(a_standbys_crash_leaves_the_view_and_the_others_alone)
{
    manifest.reset_on_crash = true;
    bring_up(2, true);
    ck_assert_int_eq(end(STANDBY), ENDING_CRASH);
    EXPECT("");
    ck_assert_int_eq(lifecycle_state(&lc), STATE_RUNNING);
    pass_ms(BACKOFF_MS);
    EXPECT("spawn3");
}
END_TEST

START_TEST(a_restart_replaces_the_standby_too)
{
    bring_up(1, true);
    lifecycle_restart(&lc);
    EXPECT("halt0 exit3");
    lifecycle_halted(&lc, 0);
    EXPECT("exit0");
    end(0);
    EXPECT("spawn0");
    end(STANDBY);
    EXPECT("spawn3");
}
END_TEST

START_TEST(a_new_seat_is_filled_without_touching_the_others)
{
    bring_up(1, false);
    lifecycle_set_role(&lc, 1, ROLE_ACTIVE);
    EXPECT("spawn1");
    ck_assert(!lifecycle_complete(&lc));
    ck_assert_int_eq(lifecycle_state(&lc), STATE_RUNNING);
    lifecycle_ready(&lc, 1);
    EXPECT("run1");
    lifecycle_online(&lc, 1);
    EXPECT("");
    ck_assert(lifecycle_complete(&lc));
}
END_TEST

START_TEST(a_seat_that_is_taken_away_has_as_long_as_its_task_needs)
{
    bring_up(2, false);
    lifecycle_set_role(&lc, 1, ROLE_NONE);
    EXPECT("halt1");
    pass_ms(AN_HOUR_MS);
    EXPECT("");
    ck_assert_int_eq(lifecycle_state(&lc), STATE_RUNNING);
    lifecycle_halted(&lc, 1);
    EXPECT("exit1");
    ck_assert(!lifecycle_complete(&lc));
    ck_assert_int_eq(end(1), ENDING_ASKED);
    EXPECT("");
    ck_assert(lifecycle_complete(&lc));
}
END_TEST

START_TEST(a_stop_bounds_the_wait_for_a_seat_that_was_taken_away)
{
    bring_up(2, false);
    lifecycle_set_role(&lc, 1, ROLE_NONE);
    EXPECT("halt1");
    lifecycle_stop(&lc);
    EXPECT("halt0");
    pass_ms(STOP_MS);
    EXPECT("kill0 kill1");
    ck_assert_int_eq(end(1), ENDING_FORCED);
}
END_TEST

START_TEST(a_seat_that_is_given_back_gets_a_new_process_once_the_old_has_gone)
{
    bring_up(2, false);
    lifecycle_set_role(&lc, 1, ROLE_NONE);
    EXPECT("halt1");
    lifecycle_set_role(&lc, 1, ROLE_ACTIVE);
    EXPECT("");
    lifecycle_halted(&lc, 1);
    EXPECT("exit1");
    end(1);
    EXPECT("spawn1");
}
END_TEST

START_TEST(a_rerun_keeps_the_process_and_the_view)
{
    bring_up(1, false);
    lifecycle_rerun(&lc, 0);
    EXPECT("halt0");
    pass_ms(AN_HOUR_MS);
    EXPECT("");
    lifecycle_halted(&lc, 0);
    EXPECT("run0");
    ck_assert(!lifecycle_complete(&lc));
    lifecycle_online(&lc, 0);
    EXPECT("");
    ck_assert(lifecycle_complete(&lc));
}
END_TEST

START_TEST(a_process_that_has_not_run_needs_no_rerun)
{
    begin(1, false);
    EXPECT("spawn0");
    lifecycle_rerun(&lc, 0);
    lifecycle_ready(&lc, 0);
    EXPECT("run0");
    lifecycle_online(&lc, 0);
    EXPECT("init0");
}
END_TEST

START_TEST(a_spent_process_is_replaced_with_no_delay_even_if_restart_is_never)
{
    manifest.restart = false;
    bring_up(2, false);
    lifecycle_spent(&lc, 0);
    EXPECT("exit0");
    ck_assert_int_eq(end(0), ENDING_ASKED);
    EXPECT("spawn0");
    ck_assert_uint_eq(lc.crashes_in_a_row, 0);
    ck_assert_int_eq(lifecycle_state(&lc), STATE_RUNNING);
}
END_TEST

START_TEST(a_spent_process_that_does_not_exit_is_killed_and_the_standby_follows_it)
{
    bring_up(1, true);
    lifecycle_spent(&lc, 0);
    EXPECT("exit0");
    pass_ms(STOP_MS);
    EXPECT("kill0");
    ck_assert_int_eq(end(0), ENDING_FORCED);
    EXPECT("adopt0 run0");
}
END_TEST

START_TEST(waiting_for_others_to_halt_for_a_reset_does_not_use_up_ready_ms)
{
    manifest.reset_on_crash = true;
    manifest.stop_ms = 2 * READY_MS;
    bring_up(2, false);
    lifecycle_ended(&lc, 0, true, now);
    EXPECT("spawn0 halt1");
    lifecycle_ready(&lc, 0);
    EXPECT("");
    pass_ms(READY_MS);
    EXPECT("");
    lifecycle_halted(&lc, 1);
    EXPECT("zero0 run0 run1");
    pass_ms(READY_MS);
    EXPECT("kill0 kill1");
}
END_TEST

START_TEST(seats_that_max_tasks_renews_in_turn_hold_up_no_start_or_scale)
{
    begin(2, false);
    EXPECT("spawn0 spawn1");
    lifecycle_ready(&lc, 0);
    EXPECT("run0");
    lifecycle_online(&lc, 0);
    EXPECT("init0");
    view_end_init(lc.view, true);
    lifecycle_spent(&lc, 0);
    EXPECT("exit0");
    end(0);
    EXPECT("spawn0");
    ck_assert_int_eq(lifecycle_state(&lc), STATE_STARTING);

    lifecycle_ready(&lc, 1);
    EXPECT("run1");
    lifecycle_online(&lc, 1);
    EXPECT("");
    ck_assert_int_eq(lifecycle_state(&lc), STATE_RUNNING);
    ck_assert(lifecycle_complete(&lc));
}
END_TEST

START_TEST(a_program_is_running_while_it_is_renewed_unless_that_fails)
{
    bring_up(1, false);
    lifecycle_spent(&lc, 0);
    EXPECT("exit0");
    end(0);
    EXPECT("spawn0");
    ck_assert_int_eq(lifecycle_state(&lc), STATE_RUNNING);
    end(0);
    EXPECT("");
    ck_assert_int_eq(lifecycle_state(&lc), STATE_BACKOFF);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_first_start_waits_for_the_standby_which_never_runs);
    tcase_add_test(tests, the_standby_takes_over_at_once_and_the_next_is_started_later);
    tcase_add_test(tests, after_a_failure_it_is_the_next_standby_that_waits_out_the_delay);
    tcase_add_test(tests, one_standby_fills_one_seat);
    tcase_add_test(tests, a_standby_that_is_adopted_during_its_set_up_keeps_its_ready_ms);
    tcase_add_test(tests, a_standbys_crash_leaves_the_view_and_the_others_alone);
    tcase_add_test(tests, a_restart_replaces_the_standby_too);
    tcase_add_test(tests, a_new_seat_is_filled_without_touching_the_others);
    tcase_add_test(tests, a_seat_that_is_taken_away_has_as_long_as_its_task_needs);
    tcase_add_test(tests, a_stop_bounds_the_wait_for_a_seat_that_was_taken_away);
    tcase_add_test(tests, a_seat_that_is_given_back_gets_a_new_process_once_the_old_has_gone);
    tcase_add_test(tests, a_rerun_keeps_the_process_and_the_view);
    tcase_add_test(tests, a_process_that_has_not_run_needs_no_rerun);
    tcase_add_test(tests, a_spent_process_is_replaced_with_no_delay_even_if_restart_is_never);
    tcase_add_test(tests, a_spent_process_that_does_not_exit_is_killed_and_the_standby_follows_it);
    tcase_add_test(tests, waiting_for_others_to_halt_for_a_reset_does_not_use_up_ready_ms);
    tcase_add_test(tests, seats_that_max_tasks_renews_in_turn_hold_up_no_start_or_scale);
    tcase_add_test(tests, a_program_is_running_while_it_is_renewed_unless_that_fails);
}
