/* Totals of words that wrap, and the dating of trace records, on a fake clock. */
#include "abi/clock.h"
#include "daemon/mailbox/trace.h"
#include "daemon/program/totals.h"
#include "tests/unit/unit.h"

#define BOOT (1000 * NS_PER_S)

enum {
    SLOT = 3,
    NODE = 200
};

START_TEST(a_total_goes_on_through_many_wraps)
{
    struct total total = {0};

    for (uint64_t count = 0; count <= UINT64_C(50000000000); count += 2000000000) {
        total_follow(&total, (uint32_t)count);
        ck_assert_uint_eq(total.sum, count);
    }
}
END_TEST

START_TEST(a_word_that_is_zeroed_or_steps_back_has_not_wrapped)
{
    const uint32_t after[] = {0, 5, 2999999999};
    struct total total = {0};

    for (uint32_t count = 0; count <= 3000000000; count += 1000000)
        total_follow(&total, count);
    total_follow(&total, after[_i]);
    ck_assert_uint_eq(total.sum, 3000000000);
    total_follow(&total, after[_i] + 7);
    ck_assert_uint_eq(total.sum, 3000000007);
}
END_TEST

START_TEST(a_wide_word_counts_only_what_is_possible)
{
    const uint64_t words[] = {10, UINT64_MAX - 1, 3, 8, 500};
    struct total total = {0};

    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        total_follow64(&total, words[i], 100);
    ck_assert_uint_eq(total.sum, 15);
}
END_TEST

static struct trace trace;
static struct trace_copy ring;

static void start(void)
{
    trace = (struct trace){.looked = BOOT};
    ring = (struct trace_copy){.slot = SLOT};
}

static const struct traced_task *record(uint32_t ticket, uint64_t from, uint64_t to)
{
    ring.records[ring.next] =
        (struct trace_record){SLOT | NODE << 8, ticket, (uint32_t)from, (uint32_t)to};
    return &trace.tasks[ring.next++];
}

/* With ticket 7 running, if `node` is not 0. */
static void look(uint64_t second, int node)
{
    struct running_tasks running = {.list = {{.ticket = 7, .node = node}}, .count = node != 0};

    ring.time = BOOT + second * NS_PER_S;
    trace_follow(&trace, ring.time, &running, &ring);
}

START_TEST(a_record_keeps_its_date_however_old_it_gets)
{
    start();
    const struct traced_task *task = record(1, BOOT + 100, BOOT + 350);
    for (uint64_t second = 1; second < 20; second++)
        look(second, 0);
    ck_assert_int_eq(task->as, TRACED_EXACTLY);
    ck_assert_uint_eq(task->start, BOOT + 100);
    ck_assert_uint_eq(task->end, BOOT + 350);
}
END_TEST

START_TEST(a_long_task_has_its_whole_length)
{
    uint64_t last = (uint64_t)_i, end = BOOT + last * NS_PER_S + 400 * NS_PER_MS;

    start();
    for (uint64_t second = 1; second <= last; second++)
        look(second, _i % 2 ? NODE : TRACE_SOME_NODE);
    const struct traced_task *task = record(7, BOOT + 5, end);
    look(last + 1, 0);
    ck_assert_int_eq(task->as, TRACED_EXACTLY);
    ck_assert_uint_eq(task->start, BOOT + 5);
    ck_assert_uint_eq(task->end, end);
}
END_TEST

START_TEST(torn_and_foreign_records_are_left_out)
{
    start();
    const struct traced_task *old_end = record(1, BOOT + 900, BOOT + 800);
    const struct traced_task *old_times = record(2, BOOT - 2 * NS_PER_S, BOOT - NS_PER_S);
    const struct traced_task *foreign = record(3, BOOT + 1, BOOT + 2);
    ring.records[2].who++;
    look(1, 0);
    ck_assert_int_eq(old_end->as, TRACED_GARBAGE);
    ck_assert_int_eq(old_times->as, TRACED_GARBAGE);
    ck_assert_int_eq(foreign->as, TRACED_GARBAGE);
}
END_TEST

START_TEST(after_a_late_look_records_are_dated_by_their_order)
{
    const struct traced_task *tasks[4];

    start();
    for (uint32_t i = 0; i < 4; i++)
        tasks[i] = record(i, BOOT + 3 * NS_PER_S * i, BOOT + 3 * NS_PER_S * i + 50);
    look(10, 0);
    for (uint32_t i = 0; i < 4; i++) {
        ck_assert_int_eq(tasks[i]->as, TRACED_ROUGHLY);
        ck_assert_uint_eq(tasks[i]->start, BOOT + 3 * NS_PER_S * i);
    }
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_total_goes_on_through_many_wraps);
    tcase_add_loop_test(tests, a_word_that_is_zeroed_or_steps_back_has_not_wrapped, 0, 3);
    tcase_add_test(tests, a_wide_word_counts_only_what_is_possible);
    tcase_add_test(tests, a_record_keeps_its_date_however_old_it_gets);
    tcase_add_loop_test(tests, a_long_task_has_its_whole_length, 1, 21);
    tcase_add_test(tests, torn_and_foreign_records_are_left_out);
    tcase_add_test(tests, after_a_late_look_records_are_dated_by_their_order);
}
