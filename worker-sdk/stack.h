/*
 * Telling the host where the calling thread is, in the lines of abi/stack_lines.h. Only a process's
 * first stack is told, since later trouble follows from it. Nothing here allocates or opens a file.
 */
#ifndef WORKER_STACK_H
#define WORKER_STACK_H

#include <signal.h>

/* From a handler, with its arguments. The stack starts where the signal came. */
void mesh_sdk_tell_interrupted_stack(const siginfo_t *info, void *context);

/* The stack starts at the function that `return_address` is in. */
void mesh_sdk_tell_stack_from(const void *return_address);

#endif
