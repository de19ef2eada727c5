/* CPU affinity, and quotas read from imitations of /proc/self/cgroup and /sys/fs/cgroup. */
#include "base/array.h"
#include "base/cpus.h"
#include "base/files.h"
#include "tests/unit/unit.h"

#include <libgen.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *membership;
    struct {
        const char *name, *text;
    } files[3];
    uint32_t cpus;
} quotas[] = {
    {NULL, {{0}}, UINT32_MAX},
    {"nonsense\n\n", {{"cpu.max", "100000 100000\n"}}, UINT32_MAX},
    {"0::/a\n", {{"a/cpu.max", "max 100000\n"}}, UINT32_MAX},
    {"0::/a\n", {{"a/cpu.max", "100000 0\n"}}, UINT32_MAX},
    {"0::/\n", {{"cpu.max", "200000 100000\n"}}, 2},
    {"0::/a\n", {{"a/cpu.max", "200001 100000\n"}}, 3},
    {"0::/a\n", {{"a/cpu.max", "1000 100000\n"}}, 1},
    {"0::/a/b\n", {{"a/b/cpu.max", "800 100\n"}, {"a/cpu.max", "400 100\n"}}, 4},
    {"0::/a/b\n", {{"a/b/cpu.max", "300 100\n"}, {"a/cpu.max", "400 100\n"}}, 3},
    {"5:cpuset:/b\n4:cpuacct,cpu:/a\n0::/\n",
     {{"cpu/a/cpu.cfs_quota_us", "500\n"}, {"cpu/a/cpu.cfs_period_us", "100\n"}},
     5},
    {"5:cpuset:/a\n",
     {{"cpu/a/cpu.cfs_quota_us", "500\n"}, {"cpu/a/cpu.cfs_period_us", "100\n"}},
     UINT32_MAX},
    {"4:cpu:/\n",
     {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100\n"}},
     UINT32_MAX},
};

static void write_file(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX], folder[PATH_MAX];
    struct error error;

    ck_assert(files_join(path, root, name, &error) && files_join(folder, root, name, &error));
    ck_assert(files_make_folder(dirname(folder), 0700, &error));
    ck_assert(files_create(path, 0600, text, strlen(text), &error));
}

START_TEST(the_tightest_quota_counts_rounded_up)
{
    char root[] = "cgroup-XXXXXX", membership[PATH_MAX];
    struct error error;

    ck_assert(mkdtemp(root) && files_join(membership, root, "membership", &error));
    if (quotas[_i].membership)
        write_file(root, "membership", quotas[_i].membership);
    for (size_t i = 0; quotas[_i].files[i].name; i++)
        write_file(root, quotas[_i].files[i].name, quotas[_i].files[i].text);
    uint32_t cpus = cpus_quota(membership, root);
    files_remove_tree(root);
    ck_assert_uint_eq(cpus, quotas[_i].cpus);
}
END_TEST

START_TEST(a_process_on_one_cpu_counts_one)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET((size_t)sched_getcpu(), &set);
    ck_assert_int_eq(sched_setaffinity(0, sizeof set, &set), 0);
    ck_assert_uint_eq(cpus_allowed(), 1);
    ck_assert_uint_eq(cpus_fit(), 1);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_tightest_quota_counts_rounded_up, 0, ARRAY_LEN(quotas));
    tcase_add_test(tests, a_process_on_one_cpu_counts_one);
}
