/*
 * Sets of processes, and what the kernel says that they use. A process that has gone counts as 0.
 */
#ifndef BENCH_FAMILY_H
#define BENCH_FAMILY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    FAMILY_MAX = 256
};

/* Start from zero. */
struct family {
    pid_t pids[FAMILY_MAX];
    size_t count;
};

bool family_has(const struct family *family, pid_t pid);
void family_add(struct family *family, pid_t pid);
void family_add_children(struct family *family, pid_t parent);

/* Adds a process and all its descendants. */
void family_add_tree(struct family *family, pid_t root);

/* These cover all threads. The CPU time of a thread that is running may be a tick out of date. */
uint64_t family_cpu_ns(const struct family *family);
uint64_t family_context_switches(const struct family *family);
uint64_t family_pss_bytes(const struct family *family);

#endif
