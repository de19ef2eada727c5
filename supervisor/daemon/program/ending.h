/* The end of a worker: whether it was a crash, what to say of it, and its calls' verdicts. */
#ifndef PROGRAM_ENDING_H
#define PROGRAM_ENDING_H

#include "daemon/program/program.h"

/* Also for a worker that could not be forked, and so has no pid. */
void ending_settle(struct worker *worker);

/*
 * True if a large request is being copied for the crash's report. Settle only once `done` has been
 * called: until its verdict, nothing reuses a call's page.
 */
bool ending_must_wait(struct worker *worker, void (*done)(struct request_copy *copy));

#endif
