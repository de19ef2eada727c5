/*
 * Spares an idle program its tick, which would read kilobytes of cold memory to find nothing.
 *
 * A process that has had no CPU time has run no task and written nothing, and the kernel's word for
 * that cannot be forged. So a program *rests* once its processes' clocks have stood still for a few
 * ticks, with no event and no sign of a caller. From then on it gets only a glance at those. If it
 * has no caller either, no task can start without our knowing, and a trusted one needs no glance.
 *
 * Stray stores can still reach it, so the supervisor gives every program a tick now and then.
 */
#ifndef PROGRAM_REST_H
#define PROGRAM_REST_H

#include <stdbool.h>
#include <stdint.h>

struct program;

/* Start from zero. */
struct rest {
    uint64_t cpu_ns; /* the sum of the clocks, at the last look */
    uint32_t steps;  /* since then */
    uint32_t calm_ticks;
    bool needs_glance; /* while it rests */
    bool had_tick;     /* which brings one step */
};

static inline void rest_note_step(struct rest *rest)
{
    rest->steps++;
}

/* For an event that needs no step, but leaves work for the ticks. */
static inline void rest_disturb(struct rest *rest)
{
    rest->calm_ticks = 0;
}

/* Call it about once a second. Returns whether to give the program its tick. */
bool rest_look(struct program *program, bool is_due_anyway);

#endif
