/*
 * Runs the `probe` of an image that a program wants to start, or to upgrade to.
 *
 * It runs on a *stand-in*: a second program of one node, with a mailbox and a blank view of its
 * own, which no caller can reach. So the old image serves on meanwhile, and a probe that crashes,
 * hangs or writes to the view harms nothing.
 */
#ifndef PROGRAM_PROBE_H
#define PROGRAM_PROBE_H

#include "daemon/program/program.h"

struct probe;

/*
 * Follows each step of the program. *place is NULL unless one is under way, and the program must
 * stay loaded while it is. Returns when the next step is due.
 */
uint64_t probe_step(struct probe **place, struct program *program, uint64_t now);

/* Whether it needs a step before that. It allows NULL. */
bool probe_is_touched(const struct probe *probe);

#endif
