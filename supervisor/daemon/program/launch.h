/* What a new worker process is given: its arguments, environment, folder and descriptors. */
#ifndef PROGRAM_LAUNCH_H
#define PROGRAM_LAUNCH_H

#include "daemon/process/process.h"
#include "daemon/program/program.h"

bool launch_process(struct crew *crew, uint32_t member, struct process *process,
                    const struct process_events *events, struct error *error);

#endif
