/*
 * `persist`: keeps a program's view on the disk, and brings it back at the next start.
 *
 * A view that has changed is copied in a *pause*: new tasks are held back until the running ones
 * have ended. Unlike the halt of exclusive.h, a pause can be called off, so a long task on one node
 * does not keep the others waiting.
 */
#ifndef PROGRAM_PERSIST_H
#define PROGRAM_PERSIST_H

#include <stdbool.h>
#include <stdint.h>

struct program;

/* Start from zero. */
struct persist {
    bool is_pausing; /* so no task may be handed out */
    uint64_t pause_began, gives_up_at;
    uint64_t straggler; /* a task that outlasted the last pause, or 0 */
    uint32_t rest_ticks;
    uint64_t tickets_done[2]; /* at the last tick, and the one before */

    uint8_t *copy; /* of the view, as the file has it; or NULL */
    uint32_t copy_bytes;
    uint64_t view_id; /* of the view that the file is for */
    struct view_write *writing;
    bool is_behind; /* and the log has said so */
};

/* At start-up, where it may block. */
void persist_resume(struct program *program);

/* Call the first about once a second, and the second in each step. It returns when it is due. */
void persist_tick(struct program *program);
uint64_t persist_step(struct program *program, uint64_t now);

/* At an unload. It saves the view of a program that `returns`. */
void persist_finish(struct program *program);

#endif
