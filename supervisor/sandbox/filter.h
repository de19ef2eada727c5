/*
 * The system calls of a sandbox: one table, compiled to BPF. libseccomp gives only their numbers.
 * When an allocation fails, its own compiler may crash, spin, or report success with other code.
 */
#ifndef SANDBOX_FILTER_H
#define SANDBOX_FILTER_H

#include "base/error.h"

#include <linux/filter.h>

/* A sandbox has one of each pair. */
enum filter_trait {
    FILTER_NETWORK = 1,
    FILTER_NO_NETWORK = 2,
    FILTER_LONE_CALLS = 4, /* max_tasks = 1 */
    FILTER_MANY_CALLS = 8,
    FILTER_SCOPED = 16, /* Landlock keeps its signals in */
    FILTER_REFEREED = 32,
};

/* The caller frees program->filter. */
bool filter_compile(struct sock_fprog *program, unsigned traits, struct error *error);

#endif
