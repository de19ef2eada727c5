/*
 * The machine that the rig's supervisor runs on. It has one thread, and a clock that moves only
 * when it is told to, so an input does the same each time. It takes the place of base/job_thread.c.
 */
#ifndef FUZZ_MACHINE_H
#define FUZZ_MACHINE_H

#include <stdbool.h>
#include <stdint.h>

void machine_reset_clock(void);
void machine_pass_time(uint64_t ns);

/* Runs the jobs that wait on any background thread. Returns whether there were any. */
bool machine_run_jobs(void);

/* How many descriptors are open. */
int machine_descriptors(void);

#endif
