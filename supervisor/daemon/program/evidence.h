/* What goes into a crash's report, copied before the next call or worker can change it. */
#ifndef PROGRAM_EVIDENCE_H
#define PROGRAM_EVIDENCE_H

#include "daemon/program/program.h"

/* True if the request is large, and is being copied. Collect only once `done` has been called. */
bool evidence_copy_ahead(struct worker *worker, const struct running_call *call,
                         void (*done)(struct request_copy *copy));

/*
 * Before the worker's calls get their verdicts. `culprit` is NULL if it held none. Returns whether
 * the report, once it is written, can be replayed.
 */
bool evidence_collect(struct worker *worker, const struct crash *crash,
                      const struct running_call *culprit);

#endif
