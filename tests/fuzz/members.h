/*
 * A lockstep group in one thread. Each member has the bridge's real roster and news, its own
 * exchange page, and a few lines that stand for its supervisor.
 */
#ifndef FUZZ_MEMBERS_H
#define FUZZ_MEMBERS_H

#include "tests/fuzz/fuzz.h"

/* Steps. Those that follow the first two start with a byte that chooses a member. */
void members_start(struct input *input);   /* a byte of size */
void members_confer(struct input *input);  /* all hear from all, and judge what they know */
void members_publish(struct input *input); /* its next round, if it may */
void members_restart(struct input *input); /* without its state */
void members_regroup(struct input *input);

/* A sender, and bytes that follow that one's true message, whose fields they then replace. */
void members_forge(struct input *input);

/* Whatever they were told, one regroup must have them all add up the same numbers again. */
void members_finish(void);

#endif
