/* Makes calls through one peer, and checks every answer. A wrong one fails the run. */
#ifndef BENCH_BATCH_H
#define BENCH_BATCH_H

#include "bench/peer.h"

/* Returns the nanoseconds that all took. Each call is timed too, unless `each_ns` is NULL. */
uint64_t batch_run(const struct peer *peer, const struct work *work, size_t calls, double *each_ns);

#endif
