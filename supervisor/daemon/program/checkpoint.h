/* Checkpoints of a program's view. Unless one says otherwise, no node may be running. */
#ifndef PROGRAM_CHECKPOINT_H
#define PROGRAM_CHECKPOINT_H

#include "daemon/program/program.h"

/* Fills an empty buffer with a packed Checkpoint. The caller frees it regardless. */
bool checkpoint_take(const struct program *program, struct buffer *packed, struct error *error);

/* The same from a copy of the view, so nodes may be running. `group` may be NULL. */
bool checkpoint_pack(const struct program *program, uint8_t *view, Meshpb__StoredGroup *group,
                     struct buffer *packed, struct error *error);

/* Whether it is this program's, with the view that its image has. This one is safe at any time. */
bool checkpoint_fits(const struct program *program, const Meshpb__Checkpoint *checkpoint,
                     struct error *error);

/* It must fit. OP_INIT is not run on the result. */
void checkpoint_apply(struct program *program, const Meshpb__Checkpoint *checkpoint);

#endif
