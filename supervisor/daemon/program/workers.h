/*
 * Joins the processes of a program's pools to its calls: it carries out the lifecycles' actions on
 * them, collects the tickets that they finish, and handles their pools' events.
 */
#ifndef PROGRAM_WORKERS_H
#define PROGRAM_WORKERS_H

#include "daemon/pool/pool.h"

struct program;

/* Start from zero. */
struct workers {
    uint32_t running;       /* of both pools, between `run` and `halted` */
    uint64_t answered;      /* callers' calls, as the lifecycle last heard */
    uint64_t last_progress; /* which paces the polling of plain workers */
};

extern const struct pool_events workers_events;

/* Any action but the two that are for the view. */
void workers_carry_out(struct program *program, struct pool *pool, const struct action *action);

/* Reads what running workers have written to shared memory, and answers finished tickets. */
void workers_inspect(struct program *program);

/* Puts queued calls on the ring; only OP_INIT unless `serving`. Returns when to look again. */
uint64_t workers_publish(struct program *program, bool serving, uint64_t now);

#endif
