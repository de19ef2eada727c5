/*
 * Ending the tasks that the watchdog finds overdue.
 *
 * task_ms kills a process at once. For a task that was abandoned, or is past its call's limit, the
 * process is first told to halt, and killed when it has nothing else left. So no other call pays.
 */
#ifndef PROGRAM_OVERDUE_H
#define PROGRAM_OVERDUE_H

#include "daemon/program/program.h"

/* Returns when to call it again. */
uint64_t overdue_step(struct program *program);

#endif
