/*
 * Running code that may itself crash or hang, in a process that is already in trouble. An unwinder
 * follows whatever a smashed stack says, and that must not change how the process ends.
 */
#ifndef WORKER_GUARD_H
#define WORKER_GUARD_H

typedef void guarded_step(void *argument);

/*
 * Runs the steps, up to a NULL. One that faults, aborts or takes a second is left for the next.
 * Only a process's first call does anything. Any other waits for that one, so that its thread does
 * not end the process meanwhile. It is safe in a signal handler.
 */
void mesh_sdk_run_guarded(guarded_step *const *steps, void *argument);

#endif
