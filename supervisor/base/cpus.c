#include "base/cpus.h"

#include "base/files.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

uint32_t cpus_allowed(void)
{
    cpu_set_t set;
    long count = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set)
                                                             : sysconf(_SC_NPROCESSORS_ONLN);

    return count > 0 ? (uint32_t)count : 1;
}

/* A number in a small file, or 0 for anything else, "max" included. */
static long long read_number(const char *folder, const char *name, int index)
{
    char path[PATH_MAX];
    struct buffer text = {.limit = 128};
    long long number = 0;

    if (files_join(path, folder, name, NULL) && files_read(path, &text, NULL) &&
        buffer_append(&text, "", 1)) {
        char *next = text.data;

        for (int i = 0; i <= index; i++)
            number = strtoll(next, &next, 10);
    }
    buffer_free(&text);
    return number;
}

static uint32_t quota_of(const char *folder, bool unified)
{
    long long quota = read_number(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    long long period = read_number(folder, unified ? "cpu.max" : "cpu.cfs_period_us", unified);

    return quota > 0 && period > 0 ? (uint32_t)((quota + period - 1) / period) : UINT32_MAX;
}

static uint32_t smaller(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static uint32_t quota_up_from(const char *root, char *group, bool unified)
{
    uint32_t cpus = UINT32_MAX;

    for (char *cut = group + strlen(group); cut; cut = strrchr(group, '/')) {
        char folder[PATH_MAX];

        *cut = '\0';
        snprintf(folder, sizeof folder, "%s%s%s", root, unified ? "" : "/cpu", group);
        cpus = smaller(cpus, quota_of(folder, unified));
    }
    return cpus;
}

/* A line is "ID:controller,controller:/group". The unified hierarchy's names no controller. */
static uint32_t quota_of_line(const char *root, char *line)
{
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");

    if (!line)
        return UINT32_MAX;
    if (controllers[0] == '\0')
        return quota_up_from(root, line, true);
    for (char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return quota_up_from(root, line, false);
    return UINT32_MAX;
}

uint32_t cpus_quota(const char *membership, const char *root)
{
    struct buffer text = {.limit = 64 * 1024};
    uint32_t cpus = UINT32_MAX;

    if (files_read(membership, &text, NULL) && buffer_append(&text, "", 1))
        for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));)
            cpus = smaller(cpus, quota_of_line(root, line));
    buffer_free(&text);
    return cpus;
}

uint32_t cpus_fit(void)
{
    return smaller(cpus_allowed(), cpus_quota("/proc/self/cgroup", "/sys/fs/cgroup"));
}
