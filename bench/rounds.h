/*
 * Measures several sides in short rounds. A machine's speed drifts, a virtual one's from one second
 * to the next, so only samples of the same round are compared.
 */
#ifndef BENCH_ROUNDS_H
#define BENCH_ROUNDS_H

#include "bench/family.h"
#include "bench/peer.h"
#include "bench/report.h"

struct side {
    const struct peer *peer;
    struct target target;

    struct result result; /* filled in by rounds_run */

    /* The rest is private. */
    pid_t server;
    struct family processes;
    size_t batch; /* calls at a time */
    double *each_ns;
    size_t timed;
    uint64_t calls, cpu_ns;
};

/* Starts the sides' servers, warms them up and measures them. */
void rounds_run(struct side *sides, size_t count, const struct work *work);

#endif
