/* A private NATS server on loopback, and several supervisors that are bridged to it. */
#ifndef BENCH_NETWORK_H
#define BENCH_NETWORK_H

#include <limits.h>
#include <mesh/client.h>
#include <sys/types.h>

/* Starts the server, with JetStream, and waits until it listens. */
void network_start(void);

const char *network_url(void);
pid_t network_server(void);

/*
 * Starts machines numbered from 0, each a meshvisord and a meshvisor-nats that exports program 0
 * of house.h. Those of a group get ranks. Returns a process that all of them are under.
 */
pid_t network_start_machines(unsigned count, bool as_group, unsigned nodes, const char *keys);

/* Waits until the machine's program is running, and its group too if it is in one. */
mesh_client *network_open(unsigned machine);

#endif
