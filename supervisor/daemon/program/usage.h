/* What a program's processes use of the machine. */
#ifndef PROGRAM_USAGE_H
#define PROGRAM_USAGE_H

#include "daemon/pool/pool.h"

#include <sys/types.h>

enum {
    USAGE_MOST_PROCESSES = 2 * POOL_MOST_PROCESSES
};

struct program;
struct worker;

/* Start from zero. */
struct usage {
    uint64_t cpu_ns; /* of all that it has had, as far as each was last seen */
    size_t count;
    struct process_usage {
        pid_t pid;
        clockid_t clock; /* of its CPU time; 0 if it had gone */
        uint64_t cpu_ns;
    } processes[USAGE_MOST_PROCESSES];
};

void usage_follow(struct usage *usage, const struct program *program);

/* Of the processes that were there at the last look. False if one has gone. */
bool usage_sum_clocks(const struct usage *usage, uint64_t *ns);

/* By the kernel's clock, without its children. 0 if it has gone. */
uint64_t usage_own_cpu_ns(const struct worker *worker);

/* A last look at a process that is about to end. */
void usage_follow_one(struct usage *usage, const struct worker *worker);

/*
 * 0 if it has gone. This reads /proc, and so is for a background thread. Forks share most of their
 * memory, so for them `by_share` divides each page among those that have it.
 */
uint64_t usage_resident_bytes(pid_t pid, bool by_share);

#endif
