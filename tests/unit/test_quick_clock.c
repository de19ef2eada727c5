/* The quick clock, on a simulated counter and on this machine's. */
#include "abi/quick_clock.h"
#include "tests/unit/unit.h"

enum {
    READING_TICKS = 80,
    STEPS = 200000,
};

static struct quick_clock quick;
static uint64_t ticks, offset, ticks_per_us;
static uint32_t true_readings;

static uint64_t true_ns(void)
{
    return NS_PER_S + ticks * NS_PER_US / ticks_per_us;
}

/* As quick_clock_now. A true reading may be held up before the kernel tells the time, or after. */
static uint64_t read_with_pauses(uint64_t pause_before, uint64_t pause_after)
{
    uint64_t before = ticks + offset, now = quick_clock_at(&quick, before);

    if (now != 0)
        return now;
    ticks += READING_TICKS / 2 + pause_before;
    now = true_ns();
    ticks += READING_TICKS / 2 + pause_after;
    mesh_quick_clock_set(&quick, before, now, ticks + offset);
    true_readings++;
    return now;
}

static void set_up(void)
{
    quick = (struct quick_clock){0};
    ticks = true_readings = 0;
    offset = UINT64_C(1) << 40;
    ticks_per_us = 2600;
}

/* Mostly nothing, and otherwise of any size up to seconds. */
static uint64_t some_pause(uint64_t *random)
{
    return unit_random(random, 50) > 0 ? 0 : unit_random(random, 2U << unit_random(random, 31));
}

START_TEST(it_is_never_ahead_and_at_most_a_span_behind_whatever_the_pauses)
{
    uint64_t random = (uint64_t)_i + 1;

    ticks_per_us = 1000 + unit_random(&random, 4000);
    for (int step = 0; step < STEPS; step++) {
        ticks += unit_random(&random, 1000) + some_pause(&random);
        uint64_t asked = true_ns(), pause = some_pause(&random);
        uint64_t now = read_with_pauses(pause, some_pause(&random));

        if (now > true_ns() || now + (QUICK_CLOCK_SPAN + 1000) * NS_PER_US / ticks_per_us < asked)
            ck_abort_msg("at step %d it is out by %lld ns", step, (long long)(now - asked));
    }
    ck_assert_uint_lt(true_readings, STEPS / 2);
}
END_TEST

START_TEST(a_busy_thread_seldom_asks_the_kernel_and_is_hardly_behind)
{
    uint64_t most_behind = 0;

    for (int step = 0; step < STEPS; step++) {
        ticks += 400;
        uint64_t now = read_with_pauses(0, 0);

        most_behind = true_ns() - now > most_behind ? true_ns() - now : most_behind;
    }
    ck_assert_uint_lt(most_behind, 100);
    ck_assert_uint_lt(true_readings, STEPS / 50);
}
END_TEST

START_TEST(a_kernel_that_is_slow_to_tell_the_time_is_always_asked)
{
    for (int step = 0; step < 1000; step++)
        read_with_pauses(1000, 0);
    ck_assert_uint_eq(true_readings, 1000);
}
END_TEST

/* As after a suspend, or on another machine. Even then no tick counts for more than 1 ns. */
START_TEST(a_counter_that_jumps_costs_at_most_a_span)
{
    uint64_t random = (uint64_t)_i + 1;

    for (int step = 0; step < STEPS; step++) {
        ticks += unit_random(&random, 1000);
        if (unit_random(&random, 500) == 0)
            offset += (uint64_t)unit_random(&random, 1 << 24) - (1 << 23);
        uint64_t now = read_with_pauses(0, 0);

        if (now > true_ns() + QUICK_CLOCK_SPAN || now + 2 * (uint64_t)QUICK_CLOCK_SPAN < true_ns())
            ck_abort_msg("at step %d it is out by %lld ns", step, (long long)(now - true_ns()));
    }
}
END_TEST

START_TEST(on_this_machine_it_follows_the_true_clock_and_never_goes_back)
{
    uint64_t latest = 0;

    for (int step = 0; step < STEPS; step++) {
        uint64_t before = clock_now(), now = quick_clock_now(&quick, latest), after = clock_now();

        if (now < latest || now + 40 * NS_PER_US < before || now > after + NS_PER_US)
            ck_abort_msg("at step %d it is out by %lld ns", step, (long long)(now - before));
        latest = now;
    }
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_loop_test(tests, it_is_never_ahead_and_at_most_a_span_behind_whatever_the_pauses, 0,
                        8);
    tcase_add_test(tests, a_busy_thread_seldom_asks_the_kernel_and_is_hardly_behind);
    tcase_add_test(tests, a_kernel_that_is_slow_to_tell_the_time_is_always_asked);
    tcase_add_loop_test(tests, a_counter_that_jumps_costs_at_most_a_span, 0, 4);
    tcase_add_test(tests, on_this_machine_it_follows_the_true_clock_and_never_goes_back);
}
