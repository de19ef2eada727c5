/* One of a program's processes: our side of the worker protocol, from its spawn to its end. */
#ifndef POOL_WORKER_H
#define POOL_WORKER_H

#include "daemon/crash/request_copy.h"
#include "daemon/process/process.h"
#include "daemon/program/program.h"

struct worker {
    struct process process;
    struct program *program;
    struct pool *pool;
    struct image *image;             /* held, since its pool may move on to a copy */
    uint32_t member;                 /* of its pool */
    uint32_t first_node, node_count; /* of its latest run */
    bool was_ready, extended;
    bool running; /* between `run` and `halted` */
    uint32_t gen;
    uint32_t tasks, overdue_tasks; /* at the last step */
    uint32_t idle_halt_ticks; /* in a row, at which it was halting and had no task to wait for */
    uint64_t log_start;
    struct pace_pause pause;

    /* Set if we know of a crash before it ends. */
    enum crash_cause cause;
    char reason[256];
    bool unfit; /* so no restart could help */

    struct request_copy request; /* that it died on */
};

/* The lifecycle's actions. */
void worker_spawn(struct pool *pool, uint32_t member);
void worker_adopt(struct pool *pool, uint32_t member);
void worker_run(struct worker *worker);
void worker_halt(struct worker *worker);
void worker_exit(struct worker *worker, bool terminate);
void worker_kill(struct worker *worker);

/* Its words in the task file, which mean something only while it is running. */
struct process_words *worker_words(const struct worker *worker);

/* Goes through the processes of both pools. Start *cursor at 0. NULL after the last. */
struct worker *workers_next(const struct program *program, uint32_t *cursor);

/* Reads what running workers have written to shared memory, and acts on it. */
void workers_inspect(struct program *program);

/* Call it about once a second. */
void workers_tick(struct program *program);

/* Has it killed, as a crash. The first reason is the one that counts: later ones follow from it. */
void worker_condemn(struct worker *worker, enum crash_cause cause, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* For one that is running. A negative node is a plain worker's. */
bool worker_has_node(const struct worker *worker, int node);

#endif
