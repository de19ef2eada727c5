/*
 * What the daemon tells the service manager that started it: that it is ready, still alive, or
 * stopping. Nothing is sent without NOTIFY_SOCKET, or in a build without libsystemd.
 */
#ifndef DAEMON_NOTIFY_H
#define DAEMON_NOTIFY_H

#include "base/error.h"

#include <ev.h>

/* Feeds the manager's watchdog, if it has one, for as long as the loop turns. */
bool notify_start(struct ev_loop *loop, struct error *error);

/* Says nothing after notify_stopping(). */
void notify_ready(void);

void notify_stopping(void);

#endif
