/*
 * Steps that leave what a worker shares as a stray pointer, or a hostile worker, could. The first
 * byte chooses a program, and those that write end in what rig_damage takes.
 */
#ifndef FUZZ_DAMAGE_H
#define FUZZ_DAMAGE_H

#include "tests/fuzz/fuzz.h"

/* A part of its mailbox, which is its own if it is sandboxed. */
void damage_mailbox(struct input *input);

/* A part of the task file, the bell file or a page file, and which of those parts. */
void damage_task_file(struct input *input);

/* A page, and whether to write to its stream's ring or to its area. */
void damage_payload(struct input *input);

/* A way (empty it, shut it down, or hide its start), and a number for that. */
void damage_shelf(struct input *input);

#endif
