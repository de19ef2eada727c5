/*
 * libmesh-client, with one client for each of the rig's programs. It connects to no socket: it gets
 * one end of a pair. Whenever it would wait, the rig runs.
 */
#ifndef FUZZ_CALLERS_H
#define FUZZ_CALLERS_H

#include "tests/fuzz/fuzz.h"

/* Whether a new client gets the right answer to a task within a second. */
bool callers_try(const char *name);

/* After the supervisor's stop. Every call must get exactly one reply. */
void callers_finish(void);

/* Steps. The first byte chooses a program. */
void callers_submit(struct input *input); /* an op, an arg, and two bytes of length */
void callers_stream(struct input *input); /* the same, with no op */
void callers_collect(struct input *input);
void callers_cancel(struct input *input);
void callers_close(struct input *input);
void callers_limit(struct input *input); /* two bytes of milliseconds, for its later tasks */

/* A step: who makes the connections that follow. 0 is an administrator, and two others are not. */
void callers_change_user(struct input *input);

/*
 * A step: a client reads these bytes ahead of whatever the supervisor sends. The first says how
 * many reads to let pass, and the second has the FORGE_ flags.
 */
void callers_forge(struct input *input);

enum {
    FORGE_UNFRAMED = 1,
    FORGE_WITH_PAGE_FILE = 2,
    FORGE_WITH_BELL_FILE = 4
};

#endif
