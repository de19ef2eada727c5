/*
 * Preloading, as a worker sees it. abi/forks.h has the protocol.
 *
 * The *template* is the process in which main ran. It only forks. A *keeper* is a fork that is the
 * node of a program with max_tasks = 1: it takes and answers calls as any node does, and has each
 * task run by a child that was made beforehand (nursery.h). So the host takes no part between two
 * calls.
 */
#ifndef WORKER_TEMPLATE_H
#define WORKER_TEMPLATE_H

#include "worker-sdk/sdk.h"

/* template.c. It returns only in a fork, which has a worker's descriptors. */
void mesh_sdk_be_template(void);

/* keeper.c */
void mesh_sdk_become_keeper(void);
bool mesh_sdk_is_keeper(void);
bool mesh_sdk_keeper_has_child(void); /* one that is ready, and has run nothing */
bool mesh_sdk_keeper_renew(void);     /* waits for one; false if only a new keeper could have any */

/* confine.c. Without rules, as in a program that is not sandboxed, there is nothing to enter. */
void mesh_sdk_take_rules(int fd);
bool mesh_sdk_confine(bool is_last); /* false, with errno; `is_last` unless its forks do so again */

/* Gives up all that is shared with the host, but for the view, scratch, status and output. */
void mesh_sdk_cut_off(uint8_t *control, struct process_words *words);

/* leftovers.c. The first refuses, unless what main left can be given to forks. */
void mesh_sdk_inspect_leftovers(void);

/* In a fork: its own offset in each file, and its own `output` unless that is -1. Sets errno. */
bool mesh_sdk_reopen_files(int output);

/* mappings.c. It refuses likewise, or else makes the memory quick to fork. */
void mesh_sdk_prepare_memory(void);

/* forking.c */

/* Forks. The child calls `first_step` before the program's own pthread_atfork handlers. */
pid_t mesh_sdk_fork(void (*first_step)(void));

void mesh_sdk_flush_output(void);

/* From here on, exit() in a fork leaves out the handlers that are registered by now. */
void mesh_sdk_keep_exit_handlers(void);

/* Tells the host why this process cannot be forked, and exits. */
__attribute__((noreturn, format(printf, 1, 2))) void mesh_sdk_refuse(const char *format, ...);

#endif
