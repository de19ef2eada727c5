/*
 * A program's life in the event loop: its load, its steps and its unload.
 *
 * An event only records what happened, and touches the program. Just before the loop sleeps, the
 * supervisor steps each program that was touched or is due. So no stage is ever entered twice.
 */
#ifndef PROGRAM_STEP_H
#define PROGRAM_STEP_H

#include "daemon/program/program.h"

/* The mailbox must have room. It holds the image. */
struct program *program_load(struct host *host, struct membership *group, struct image *image,
                             struct error *error);

void program_step(struct program *program, uint64_t now);

/* Call one of them about once a second, as rest.h says. */
void program_tick(struct program *program);
void program_skip_tick(struct program *program, uint64_t now);

/* Whether it is being unloaded, and its workers and the programs that feed it have all left. */
bool program_can_unload(const struct program *program);
void program_unload(struct program *program);

/* For probe.h. It is in a mailbox that nobody else has, and ends with program_close. */
struct program *program_load_stand_in(const struct program *program, struct mailbox *mailbox,
                                      struct image *image, struct error *error);

#endif
