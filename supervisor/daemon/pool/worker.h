/*
 * One process of a pool: our side of the worker protocol, from its spawn to its end. What the
 * process says and does goes to the pool's lifecycle, and to the pool's events.
 */
#ifndef POOL_WORKER_H
#define POOL_WORKER_H

#include "daemon/crash/request_copy.h"
#include "daemon/pool/pool.h"
#include "daemon/pool/stack_request.h"
#include "daemon/process/process.h"

/* A sandboxed worker's, at the last tick: see program/backstop.h. */
struct standing {
    uint64_t cpu_ns;
    uint32_t strikes;
};

struct worker {
    struct process process;
    struct pool *pool;
    uint32_t member;         /* of its pool */
    struct node_range nodes; /* of its latest run */
    pid_t template;          /* that it is a fork of, or 0 */
    bool was_ready, extended;
    bool running; /* between `run` and `halted` */
    uint32_t gen;
    uint32_t tasks, overdue_tasks; /* at the last step */
    uint32_t idle_halt_ticks; /* in a row, at which it was halting and had no task to wait for */
    struct standing standing;
    uint64_t log_start;
    uint64_t marked_line, marked_at; /* the log's last number at its latest OUTPUT_MARK, and when */
    struct pace_pause pause;

    /* Set if we know of a crash before it ends. */
    enum crash_cause cause;
    char reason[256];
    uint32_t fault;   /* as P_FAULT */
    uint64_t overrun; /* the length of response that its task wanted and could not have, or 0 */
    char lack[256];   /* a folder that it may need in order to start, and cannot read; or "" */
    bool unfit;       /* so no restart could help */

    struct request_copy request; /* that it died on */
    struct backtrace backtrace;
    struct stack_request stack_request;
};

/* The lifecycle's actions. `whole_slot` says that all of the program's nodes are to halt. */
void worker_spawn(struct pool *pool, uint32_t member);
void worker_adopt(struct pool *pool, uint32_t member);
void worker_run(struct worker *worker);
void worker_halt(struct worker *worker, bool whole_slot);
void worker_exit(struct worker *worker, bool terminate);
void worker_kill(struct worker *worker);

/* Reads what a running one has written to shared memory. False if a plain one has had a fault. */
bool worker_inspect(struct worker *worker);

void worker_note_tasks(struct worker *worker, uint32_t tasks, uint32_t overdue);

static inline void worker_note_standing(struct worker *worker, struct standing standing)
{
    worker->standing = standing;
}

/* What a keeper says that its children have used. */
uint64_t worker_children_cpu_ns(const struct worker *worker);

/* So that its kill first asks where that node is. A plain worker's is negative. */
void worker_note_hang(struct worker *worker, int node);

/* Call it about once a second. */
void worker_tick(struct worker *worker);

/* After it has said `halted`. False if it had no business to, or is to be killed anyway. */
bool worker_accept_halt(struct worker *worker);

/* Its nodes have halted or died. */
void worker_end_run(struct worker *worker, bool died, bool others_run);

void worker_free(struct worker *worker);

/* Has it killed, as a crash. The first reason is the one that counts: later ones follow from it. */
void worker_condemn(struct worker *worker, enum crash_cause cause, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline const struct member *worker_member(const struct worker *worker)
{
    return &worker->pool->lifecycle.members[worker->member];
}

#endif
