#include "daemon/program/usage.h"

#include "abi/clock.h"
#include "daemon/program/program.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Processes keep their order from look to look, so the search starts where this one should be. */
static struct process_usage *find(struct usage *usage, pid_t pid, size_t likely)
{
    for (size_t i = 0; i < usage->count; i++)
        if (usage->processes[(likely + i) % usage->count].pid == pid)
            return &usage->processes[(likely + i) % usage->count];
    return NULL;
}

static clockid_t clock_of(const struct worker *worker)
{
    const struct child *child = &worker->process.child;
    clockid_t clock;

    if (child->dead || !process_is_born(&worker->process) ||
        clock_getcpuclockid(child->pid, &clock) != 0)
        return 0;
    return clock;
}

/* 0 if its process has gone. */
static uint64_t time_on(clockid_t clock)
{
    struct timespec used;

    return clock != 0 && clock_gettime(clock, &used) == 0 ? clock_ns(used) : 0;
}

uint64_t usage_own_cpu_ns(const struct worker *worker)
{
    return time_on(clock_of(worker));
}

bool usage_sum_clocks(const struct usage *usage, uint64_t *ns)
{
    *ns = 0;
    for (size_t i = 0; i < usage->count; i++) {
        uint64_t used = time_on(usage->processes[i].clock);

        if (used == 0)
            return false;
        *ns += used;
    }
    return true;
}

static void read_clock(struct usage *usage, struct process_usage *process,
                       const struct worker *worker)
{
    uint64_t ns = time_on(process->clock = clock_of(worker));

    if (ns == 0)
        return;
    ns += worker_children_cpu_ns(worker);
    if (ns > process->cpu_ns) {
        usage->cpu_ns += ns - process->cpu_ns;
        process->cpu_ns = ns;
    }
}

void usage_follow(struct usage *usage, const struct program *program)
{
    struct process_usage living[USAGE_MOST_PROCESSES];
    uint32_t cursor = 0;
    size_t count = 0;

    for (const struct worker *worker; (worker = program_next_worker(program, &cursor)); count++) {
        const struct child *child = &worker->process.child;
        const struct process_usage *known = find(usage, child->pid, count);

        living[count] = known ? *known : (struct process_usage){.pid = child->pid};
        read_clock(usage, &living[count], worker);
    }
    memcpy(usage->processes, living, count * sizeof *living);
    usage->count = count;
}

void usage_follow_one(struct usage *usage, const struct worker *worker)
{
    const struct child *child = &worker->process.child;
    struct process_usage *process = find(usage, child->pid, worker->member);

    if (!process && usage->count == USAGE_MOST_PROCESSES) {
        usage_follow(usage, program_of(worker)); /* which forgets the dead */
        return;
    }
    if (!process) {
        process = &usage->processes[usage->count++];
        *process = (struct process_usage){.pid = child->pid};
    }
    read_clock(usage, process, worker);
}

uint64_t usage_resident_bytes(pid_t pid, bool by_share)
{
    const char *label = by_share ? "\nPss:" : " ";
    char path[48], text[256] = "";

    snprintf(path, sizeof path, "/proc/%d/%s", pid, by_share ? "smaps_rollup" : "statm");
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    const char *found = read(fd, text, sizeof text - 1) > 0 ? strstr(text, label) : NULL;
    close(fd);
    uint64_t unit = by_share ? 1024 : (uint64_t)sysconf(_SC_PAGESIZE);
    return found ? strtoull(found + strlen(label), NULL, 10) * unit : 0;
}
