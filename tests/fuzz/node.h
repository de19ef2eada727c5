/* The program that every mock worker runs, on the SDK's real loop, in the fuzzer's own thread. */
#ifndef FUZZ_NODE_H
#define FUZZ_NODE_H

#include "daemon/pool/worker.h"

/* What a task does, by its arg modulo ACTS. seeds.py has the same list. */
enum act {
    ACT_ECHO,
    ACT_FAIL,
    ACT_HANG,
    ACT_CRASH,
    ACT_FAULT,
    ACT_PUSH,
    ACT_POP,
    ACT_STEER,
    ACTS
};

/* A flag in a request's arg: before it acts, the task emits the first half of its echo. */
enum {
    NODE_EMITS = 0x80
};

static inline uint32_t node_result(uint32_t arg)
{
    return arg / 2 + 1000;
}

/*
 * Runs the tasks that wait for a worker. Returns ACT_HANG or ACT_CRASH if one of them did not
 * return. `credits` counts its tasks toward max_tasks.
 */
enum act node_serve(const struct worker *worker, uint32_t *credits);

#endif
