/*
 * The least that any server could do in the `growth`, `idle` and `segfault` rows. What these cost
 * is the kernel's and the machine's.
 */
#ifndef BENCH_BARE_H
#define BENCH_BARE_H

#include "bench/crowd.h"

#include <sys/types.h>

/* It answers small requests from any number of sockets, through epoll. */
pid_t bare_start_server(void);
extern const struct crowd_way bare_way;

/* It wakes once a second, and does nothing. */
pid_t bare_start_ticker(void);

/* Times a request that segfaults and the next, on a heir.c that has slept for `idle_ms`. */
uint64_t bare_time_segfault(unsigned idle_ms);

#endif
