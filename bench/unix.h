/* Unix stream sockets in the temp folder, for the socket server. */
#ifndef BENCH_UNIX_H
#define BENCH_UNIX_H

#include <sys/types.h>

int unix_listen(const char *name);
int unix_connect(const char *name);

/* Connects, and asks which process serves. 0 if that died before it answered. */
pid_t unix_ask_pid(const char *name);

/* Sends a request that makes it segfault, and waits for the connection to end. */
void unix_crash(const char *name);

#endif
