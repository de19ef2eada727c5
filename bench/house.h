/* A private meshvisord, whose programs are all the benchmark's worker. One for each row. */
#ifndef BENCH_HOUSE_H
#define BENCH_HOUSE_H

#include <limits.h>
#include <mesh/client.h>
#include <sys/types.h>

/* Starts it with programs numbered from 0, whose manifests have these further lines. */
pid_t house_start(unsigned programs, unsigned nodes, const char *keys);

/*
 * Puts a program in the catalog that house_start is about to use. `worker` is its name in bench/.
 */
void house_add(unsigned program, const char *worker, unsigned nodes, const char *keys);

void house_write_manifest(unsigned program, unsigned nodes, const char *keys);

/* False, having said why, if this kernel has no sandbox. */
bool house_can_sandbox(void);

/* Waits until the program answers, even if only to refuse the op. */
mesh_client *house_open(unsigned program);

/* The process that runs a task, or 0 if it died on it. */
pid_t house_ask_pid(mesh_client *client);

/* Runs a task that segfaults, and returns the id of its report. */
uint64_t house_crash(mesh_client *client);

char *house_socket(char out[PATH_MAX]);
char *house_program_name(char out[PATH_MAX], unsigned program);

#endif
