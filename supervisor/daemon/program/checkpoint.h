/* Checkpoints of a program's view. No node may be running during any of these. */
#ifndef PROGRAM_CHECKPOINT_H
#define PROGRAM_CHECKPOINT_H

#include "daemon/program/program.h"

/* Fills an empty buffer with a packed Checkpoint. The caller frees it regardless. */
bool checkpoint_take(const struct program *program, struct buffer *packed, struct error *error);

/* Whether it is this program's, with the view that its image has. This one is safe at any time. */
bool checkpoint_fits(const struct program *program, const Meshpb__Checkpoint *checkpoint,
                     struct error *error);

/* It must fit. OP_INIT is not run on the result. */
void checkpoint_apply(struct program *program, const Meshpb__Checkpoint *checkpoint);

/* For `persist`, as the supervisor stops and starts. They log how it went. */
void checkpoint_persist(const struct program *program, const char *folder);
void checkpoint_resume(struct program *program, const char *folder);

#endif
