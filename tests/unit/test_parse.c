/* The numbers and durations of meshadm's command line. */
#include "admin/parse.h"
#include "base/array.h"
#include "tests/unit/unit.h"

struct example {
    const char *text;
    int64_t value;
};

static const struct example numbers[] = {
    {"0", 0}, {"010", 10}, {"0x10", 16}, {"0XfF", 255}, {"4294967295", UINT32_MAX},
};

static const char *const not_numbers[] = {
    "", "0x", "-1", "+1", " 1", "1 ", "1.0", "ff", "0x0x1", "4294967296", "18446744073709551617",
};

static const struct example durations[] = {
    {"0", 0},     {"5", 5000},    {"5s", 5000},    {"250ms", 250}, {"1.1s", 1100},
    {".5s", 500}, {"2m", 120000}, {"1h", 3600000}, {"0.1ms", 1},
};

static const char *const not_durations[] = {
    "", "s", ".", "-1s", " 1s", "1 s", "1d", "1e3", "0x10", "inf", "nan", "1.2.3s", "597h",
};

START_TEST(numbers_are_decimal_or_hex)
{
    uint32_t value;

    ck_assert(parse_u32(numbers[_i].text, &value));
    ck_assert_int_eq(value, numbers[_i].value);
}
END_TEST

START_TEST(other_numbers_are_refused)
{
    ck_assert(!parse_u32(not_numbers[_i], &(uint32_t){0}));
}
END_TEST

START_TEST(durations_are_rounded_up_to_milliseconds)
{
    int32_t ms;

    ck_assert(parse_duration(durations[_i].text, &ms));
    ck_assert_int_eq(ms, durations[_i].value);
}
END_TEST

START_TEST(other_durations_are_refused)
{
    ck_assert(!parse_duration(not_durations[_i], &(int32_t){0}));
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, numbers_are_decimal_or_hex, 0, ARRAY_LEN(numbers));
    tcase_add_loop_test(tests, other_numbers_are_refused, 0, ARRAY_LEN(not_numbers));
    tcase_add_loop_test(tests, durations_are_rounded_up_to_milliseconds, 0, ARRAY_LEN(durations));
    tcase_add_loop_test(tests, other_durations_are_refused, 0, ARRAY_LEN(not_durations));
}
