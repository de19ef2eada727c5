#include "admin/histogram.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

START_TEST(an_empty_histogram_gives_zero)
{
    struct histogram histogram = {0};

    ck_assert_uint_eq(histogram_percentile(&histogram, 500), 0);
}
END_TEST

START_TEST(small_values_are_exact)
{
    struct histogram histogram = {0};

    for (uint64_t value = 1; value <= 200; value++)
        histogram_add(&histogram, value);
    ck_assert_uint_eq(histogram_percentile(&histogram, 500), 100);
    ck_assert_uint_eq(histogram_percentile(&histogram, 990), 198);
    ck_assert_uint_eq(histogram_percentile(&histogram, 999), 200);
}
END_TEST

START_TEST(an_outlier_shows_only_above_its_share)
{
    struct histogram histogram = {0};

    for (int i = 0; i < 999; i++)
        histogram_add(&histogram, 10);
    histogram_add(&histogram, 123456789);
    ck_assert_uint_eq(histogram_percentile(&histogram, 999), 10);
    ck_assert_uint_eq(histogram_percentile(&histogram, 1000), 123456789);
}
END_TEST

static void assert_close_above(uint64_t found, uint64_t truth)
{
    ck_assert_uint_ge(found, truth);
    ck_assert_uint_le(found - truth, truth / 128);
}

START_TEST(values_beside_each_power_of_two_keep_their_size)
{
    uint64_t power = UINT64_C(1) << _i;

    for (uint64_t value = power - 1; value <= power + 1; value++) {
        struct histogram histogram = {0};

        histogram_add(&histogram, value);
        histogram_add(&histogram, UINT64_MAX);
        assert_close_above(histogram_percentile(&histogram, 500), value);
        ck_assert_uint_eq(histogram_percentile(&histogram, 1000), UINT64_MAX);
    }
}
END_TEST

static int ascending(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;

    return (x > y) - (x < y);
}

START_TEST(percentiles_agree_with_sorting)
{
    struct histogram histogram = {0};
    uint64_t values[1000], seed = (uint64_t)_i;

    for (int i = 0; i < 1000; i++) {
        values[i] = unit_random(&seed, 1000000);
        values[i] <<= unit_random(&seed, 30);
        histogram_add(&histogram, values[i]);
    }
    qsort(values, 1000, sizeof values[0], ascending);
    for (unsigned rank = 1; rank <= 1000; rank++)
        assert_close_above(histogram_percentile(&histogram, rank), values[rank - 1]);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, an_empty_histogram_gives_zero);
    tcase_add_test(tests, small_values_are_exact);
    tcase_add_test(tests, an_outlier_shows_only_above_its_share);
    tcase_add_loop_test(tests, values_beside_each_power_of_two_keep_their_size, 0, 64);
    tcase_add_loop_test(tests, percentiles_agree_with_sorting, 1, 5);
}
