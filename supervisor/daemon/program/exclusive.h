/*
 * Work that needs a program's view to itself, such as saving or restoring a checkpoint. The
 * program's nodes finish their tasks and pause, and the programs that feed it are put on hold.
 */
#ifndef PROGRAM_EXCLUSIVE_H
#define PROGRAM_EXCLUSIVE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct program;

/* Its owner keeps it until it is run or withdrawn. */
struct exclusive_work {
    void (*run)(struct exclusive_work *work, struct program *program);
    TAILQ_ENTRY(exclusive_work) link;
};

struct exclusive {
    TAILQ_HEAD(, exclusive_work) works;
    bool has_paused;
    struct exclusive_work clearing; /* of a damaged inbox; `run` is set while it waits */
};

/*
 * Runs the work once nobody else can touch the view, and any upgrade is over. Calls wait meanwhile.
 */
void exclusive_add(struct program *program, struct exclusive_work *work);
void exclusive_withdraw(struct program *program, struct exclusive_work *work);

void exclusive_start(struct program *program);

/* Pauses the nodes if work waits, and runs it once they have halted. */
void exclusive_run(struct program *program);

/* Holds or releases the producers. True if that changed whether the view may be touched. */
bool exclusive_hold_producers(struct program *program, uint64_t now);

/* Call it about once a second. */
void exclusive_tick(struct program *program);

#endif
