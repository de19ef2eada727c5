/*
 * The socket server under runit, set up to restart as fast as runit can.
 *
 * The listening socket outlives the server, so a caller sleeps until the replacement accepts it,
 * and never polls. `run` is the server itself, with no shell. The files that runsv rewrites at each
 * start are on a tmpfs, as they are in Debian.
 */
#ifndef BENCH_RUNIT_H
#define BENCH_RUNIT_H

#include <sys/types.h>

/* One runsv, whose service listens on the socket of the same name. */
pid_t runit_start_one(const char *name);

/* A runsvdir. Returns once all its services run. */
pid_t runit_start_many(unsigned services);

#endif
