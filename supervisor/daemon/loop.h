/*
 * The event loop, made to outlast a shortage of memory.
 *
 * Left to itself, libev aborts when an allocation fails, and stops for good any watcher that the
 * kernel has no room for, its own for signals and background threads included. So it has a
 * reserve of memory, and registers all its watchers again after the kernel has refused one.
 */
#ifndef DAEMON_LOOP_H
#define DAEMON_LOOP_H

#include <ev.h>

/* There is one. NULL, with errno, if it cannot be made. */
struct ev_loop *loop_open(void);

#endif
