/*
 * Mock worker processes. Each has real pipes to the supervisor, and a pid that no kernel gives out.
 * Nothing is forked or signalled: a template adds another mock. This takes the place of
 * process/reaper.c.
 */
#ifndef FUZZ_WORKERS_H
#define FUZZ_WORKERS_H

#include "tests/fuzz/fuzz.h"

/* Every worker prints this, and only administrators may see it. */
#define WORKERS_SECRET "Qz7#"

void workers_reset(void);

/* Lets each do what it is due to. Returns whether any did something. */
bool workers_take_turns(void);

/* Those that are paused go on, and those that hang in a task die. */
void workers_release(void);

/* Steps. The first byte chooses a worker. */
void workers_pause(struct input *input); /* or lets it go on */
void workers_kill(struct input *input);
void workers_say(struct input *input); /* on its status pipe */
void workers_print(struct input *input);
void workers_close_pipe(struct input *input);

/* A step: whether new workers start paused. */
void workers_pause_new(struct input *input);

#endif
