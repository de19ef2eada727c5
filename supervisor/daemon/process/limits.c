#include "daemon/process/limits.h"

#include <errno.h>
#include <inttypes.h>
#include <mesh/abi/control_block.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* The kernel's default. The smallest `cpu` then gives the smallest quota that it takes, 1 ms. */
#define CPU_PERIOD_US 100000U
#define NICEST        19U
#define SANDBOX_PIDS  "1024" /* threads and descendants, of each process */

static struct limit *add(struct limits *limits, const char *key, uint32_t bit, const char *by)
{
    struct limit *limit = &limits->list[limits->count++];

    *limit = (struct limit){.key = key, .by = by, .value = "true"};
    if (by)
        limits->in_force |= bit;
    return limit;
}

static void add_cpu(struct limits *limits, uint32_t millis)
{
    bool can = limits->subtree->has_cpu;
    struct limit *limit = add(limits, "cpu", MESH_LIMIT_CPU, can ? "cgroup" : NULL);

    snprintf(limit->value, sizeof limit->value, "%.7g", millis / 1000.0);
    if (can)
        snprintf(limits->cpu_max, sizeof limits->cpu_max, "%u %u\n",
                 millis * (CPU_PERIOD_US / 1000), CPU_PERIOD_US);
    else
        limit->why = limits->subtree->lack.text;
}

static void add_memory(struct limits *limits, uint32_t mebibytes)
{
    bool can = limits->subtree->has_memory;
    struct limit *limit = add(limits, "mem_mb", MESH_LIMIT_MEM, can ? "cgroup" : "RLIMIT_DATA");
    uint64_t bytes = (uint64_t)mebibytes << 20;

    snprintf(limit->value, sizeof limit->value, "%u", mebibytes);
    if (can) {
        snprintf(limits->memory_max, sizeof limits->memory_max, "%" PRIu64, bytes);
    } else {
        limits->data_bytes = bytes;
        limit->why = limits->subtree->lack.text;
    }
}

static void add_priority(struct limits *limits)
{
    if (limits->nice > 0) {
        struct limit *limit = add(limits, "nice", MESH_LIMIT_NICE, "setpriority");

        snprintf(limit->value, sizeof limit->value, "%u", limits->nice);
    }
    if (limits->background)
        add(limits, "background", MESH_LIMIT_BG, "SCHED_IDLE");
    if (limits->nice > 0 || limits->background)
        snprintf(limits->group_nice, sizeof limits->group_nice, "%hhu",
                 (unsigned char)(limits->background ? NICEST : limits->nice));
}

/* Nothing that an input can take over goes without a bound, where there are cgroups to give one. */
static void add_sandbox_bounds(struct limits *limits)
{
    limits->caps_pids = limits->subtree->has_pids;
    if (limits->memory_mb > 0 || !limits->subtree->has_memory)
        return;
    limits->memory_mb =
        (uint32_t)((uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize() / 2 >> 20);
    snprintf(limits->memory_max, sizeof limits->memory_max, "%uM", limits->memory_mb);
}

/* The subtree leaves room for both levels of names. */
static void name_below(char group[CGROUP_PATH_BYTES], const char *parent, const char *label,
                       struct subtree *subtree)
{
    char name[48];

    snprintf(name, sizeof name, "%s-%" PRIu64, label, ++subtree->last_number);
    cgroup_join_path(group, parent, name);
}

void limits_open(struct limits *limits, const struct manifest *manifest, struct subtree *subtree)
{
    *limits = (struct limits){.subtree = subtree,
                              .nice = manifest->nice,
                              .background = manifest->background,
                              .memory_mb = manifest->mem_mb};
    if (manifest->cpu_millis > 0)
        add_cpu(limits, manifest->cpu_millis);
    if (manifest->mem_mb > 0)
        add_memory(limits, manifest->mem_mb);
    add_priority(limits);
    if (manifest->sandbox)
        add_sandbox_bounds(limits);
    if (subtree->path[0] && (manifest->cpu_millis > 0 || manifest->mem_mb > 0 || manifest->sandbox))
        name_below(limits->group, subtree->path, manifest->name, subtree);
}

void limits_close(struct limits *limits)
{
    if (limits->group[0])
        subtree_remove_later(limits->subtree, limits->group);
}

void limits_name_group(const struct limits *limits, char group[CGROUP_PATH_BYTES])
{
    group[0] = '\0';
    if (limits->group[0])
        name_below(group, limits->group, "process", limits->subtree);
}

/* For files that not every kernel has. */
static bool write_if_there(const char *group, const char *file, const char *text)
{
    return cgroup_write(group, file, text) || errno == ENOENT;
}

/* Each write refills the quota, so a program that is restarted often could exceed it. */
static bool cap_cpu(const struct limits *limits)
{
    char now[sizeof limits->cpu_max];

    cgroup_read(limits->group, "cpu.max", now, sizeof now);
    return !limits->cpu_max[0] || strcmp(now, limits->cpu_max) == 0 ||
           cgroup_write(limits->group, "cpu.max", limits->cpu_max);
}

/* A thread's priority counts only within its cgroup, so the group has to yield as well. */
static bool lower_group(const struct limits *limits)
{
    if (limits->background && cgroup_write(limits->group, "cpu.idle", "1"))
        return true;
    return !limits->group_nice[0] ||
           cgroup_write(limits->group, "cpu.weight.nice", limits->group_nice);
}

/* Siblings may be doing the same, or may have died half-way through it. */
static bool make_images_group(const struct limits *limits)
{
    return cgroup_make(limits->group) &&
           (!limits->subtree->has_cpu || (cap_cpu(limits) && lower_group(limits))) &&
           (!limits->subtree->has_memory ||
            cgroup_write(limits->group, "cgroup.subtree_control", "+memory")) &&
           (!limits->caps_pids || cgroup_write(limits->group, "cgroup.subtree_control", "+pids"));
}

static bool cap_memory(const struct limits *limits, const char *group)
{
    /* The kernel then kills all of the group or none, so a kill in it is always the worker's. */
    if (!cgroup_write(group, "memory.oom.group", "1"))
        return false;
    return !limits->memory_max[0] || (cgroup_write(group, "memory.max", limits->memory_max) &&
                                      write_if_there(group, "memory.swap.max", "0"));
}

bool limits_make_group(const struct limits *limits, const char *group)
{
    return make_images_group(limits) && cgroup_make(group) &&
           (!limits->subtree->has_memory || cap_memory(limits, group)) &&
           (!limits->caps_pids || cgroup_write(group, "pids.max", SANDBOX_PIDS));
}

/* It never loosens what the supervisor itself was given. */
static bool cap_data(uint64_t bytes)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_DATA, &limit) < 0)
        return false;
    if (bytes < limit.rlim_cur)
        limit.rlim_cur = bytes;
    limit.rlim_max = limit.rlim_cur;
    return setrlimit(RLIMIT_DATA, &limit) == 0;
}

/* Both settings are a thread's, and the threads that it starts inherit them. */
static bool lower_self(const struct limits *limits)
{
    int nice = (int)limits->nice;

    /*
     * Outside any CPU cgroup, Linux may share time between sessions first. It can lack the file,
     * and lets a user write to it only ten times a second. A debugger shares its user's session.
     */
    if (getsid(0) == getpid())
        cgroup_write("/proc/self", "autogroup", limits->group_nice);
    if (nice > 0 && nice > getpriority(PRIO_PROCESS, 0) && setpriority(PRIO_PROCESS, 0, nice) < 0)
        return false;
    return !limits->background || sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}) == 0;
}

bool limits_bind_self(const struct limits *limits)
{
    return (!limits->group_nice[0] || lower_self(limits)) &&
           (limits->data_bytes == 0 || cap_data(limits->data_bytes));
}

enum shortage limits_end_group(const struct limits *limits, const char *group)
{
    enum shortage shortage = SHORTAGE_NONE;

    if (!group[0])
        return shortage;
    /* The kernel counts a kill before it sends the signal, and `oom` where the limit was. */
    if (cgroup_count(group, "memory.events", "oom_kill") > 0)
        shortage =
            cgroup_count(group, "memory.events", "oom") > 0 ? SHORTAGE_OWN : SHORTAGE_GENERAL;
    subtree_remove_later(limits->subtree, group);
    return shortage;
}
