/*
 * Times when a program's view must be left alone: by its own nodes, which are benched, and by the
 * producers that feed it, which are put on hold.
 */
#ifndef PROGRAM_QUIET_H
#define PROGRAM_QUIET_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct program;

/* Its owner keeps it until it is run or withdrawn. */
struct quiet_work {
    void (*run)(struct quiet_work *work, struct program *program);
    TAILQ_ENTRY(quiet_work) link;
};

struct quiet {
    TAILQ_HEAD(, quiet_work) works;
    bool has_benched;
    struct quiet_work clearing; /* of a damaged inbox; `run` is set while it waits */
};

/*
 * Runs the work once nobody else can touch the view, and any upgrade is over. Calls wait meanwhile.
 */
void quiet_add(struct program *program, struct quiet_work *work);
void quiet_withdraw(struct program *program, struct quiet_work *work);

/* Call it before every one of the lifecycles' actions. It takes upgrades a step further too. */
void quiet_step(struct program *program, uint64_t now);

/* Call it about once a second. */
void quiet_tick(struct program *program);

#endif
