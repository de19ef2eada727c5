/*
 * Replaces a sandboxed worker that only pretends to serve, which its own words would never show.
 *
 * A worker is in good standing at a tick if one of its nodes has ended a call since the last, or
 * runs one that is not overdue. The supervisor or a caller must vouch for either (abi/notes.h).
 * Otherwise it gets a strike if it has kept a core busy, left a call waiting, or claims to run one.
 * A tick with none of these takes a strike away.
 */
#ifndef PROGRAM_BACKSTOP_H
#define PROGRAM_BACKSTOP_H

#include "daemon/program/program.h"

/* Call it about once a second. */
void backstop_tick(struct program *program);

#endif
