/* What a new worker process is given: its arguments, environment, folder and descriptors. */
#ifndef POOL_LAUNCH_H
#define POOL_LAUNCH_H

#include "daemon/pool/pool.h"
#include "daemon/process/process.h"

bool launch_process(struct pool *pool, uint32_t member, struct process *process,
                    const struct process_events *events, struct error *error);

bool launch_fork(const struct pool *pool, uint32_t member, struct process *process,
                 const struct process *template, const struct process_events *events,
                 struct error *error);

#endif
