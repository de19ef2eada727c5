/* Checkpoints of a program's view. Unless one says otherwise, no node may be running. */
#ifndef PROGRAM_CHECKPOINT_H
#define PROGRAM_CHECKPOINT_H

#include "daemon/program/program.h"

/*
 * Fills a buffer, which the caller frees regardless, with a packed Checkpoint. Nodes may be running
 * if `view` is a copy. `group` may be NULL.
 */
bool checkpoint_pack(const struct program *program, uint8_t *view, Meshpb__StoredGroup *group,
                     struct buffer *packed, struct error *error);

/* Whether it is this program's, with the view that its image has. This one is safe at any time. */
bool checkpoint_fits(const struct program *program, const Meshpb__Checkpoint *checkpoint,
                     struct error *error);

/* It must fit. OP_INIT is not run on the result. */
void checkpoint_apply(struct program *program, const Meshpb__Checkpoint *checkpoint);

#endif
