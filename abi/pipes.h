/*
 * Pipes: the producer's, consumer's and host's ends of an inbox. mesh-abi(7) has the layout.
 *
 *     free --a producer moves the head--> claimed --it writes the lap word--> full
 *     full --a consumer moves the tail--> taken --it writes the lap word--> free, for the next lap
 *
 * A death between a move and its lap word leaves a cell claimed or taken for good. The owner tag
 * cannot tell, as a producer may die just before writing it. Only the host can, by knowing that
 * nobody is still at work: it skips the first kind, a hole, at the tail, and frees the second.
 *
 * A push in progress is counted in one of its slot's two flight words. Whoever sees both at 0, each
 * at some time after a change, knows that every push still to come has seen that change.
 */
#ifndef ABI_PIPES_H
#define ABI_PIPES_H

#include <mesh/abi/pipe.h>
#include <mesh/mailbox.h>

enum {
    INBOX_RINGS = 2 /* native producers use only the first */
};

struct inbox {
    uint8_t *base;
    uint32_t cells; /* of each ring; a power of two */
    uint32_t record_bytes;
};

/* Of both rings. The capacity and record size must be within their limits. */
uint32_t mesh_inbox_bytes(uint32_t capacity, uint32_t record_bytes);

/* Records that a ring holds, or that are being written. */
uint32_t mesh_inbox_used(const struct inbox *inbox, uint32_t which);

/* A node's end. */

/* Finds slot `to`'s inbox on behalf of slot `from`. Returns a MESH_PIPE_ value. */
int32_t mesh_pipe_resolve(mesh_mailbox box, uint32_t from, uint32_t to, struct inbox *inbox);

/* Around resolving and pushing. */
uint32_t *mesh_pipe_begin_push(mesh_mailbox box, uint32_t slot);
void mesh_pipe_end_push(uint32_t *flight);

bool mesh_inbox_push(const struct inbox *inbox, uint32_t from, const void *record);

/* `record` may be written to even if this fails. */
bool mesh_inbox_pop(const struct inbox *inbox, void *record);

/* The host's end. */

/* The offset of one of a slot's flight words. */
size_t mesh_pipe_flight(uint32_t slot, uint32_t parity);
bool mesh_pipe_pushes_ended(mesh_mailbox box, uint32_t slot, uint32_t parity);

/* A ring's PI_ word. */
uint32_t mesh_inbox_word(const struct inbox *inbox, uint32_t ring, size_t off);

/*
 * No push that claimed a cell before position *end is still going on. Moves *end back to just after
 * the last hole, and returns whether there is any.
 */
bool mesh_inbox_find_holes(const struct inbox *inbox, uint32_t which, uint32_t *end);

/* Skips the holes that are at the tail now, and counts them. True if any is left before `end`. */
bool mesh_inbox_skip_holes(const struct inbox *inbox, uint32_t which, uint32_t end,
                           uint64_t *count);

/*
 * While no consumer runs: brings a copy of the inbox, at `copy`, up to date in such an order that
 * a push which is going on leaves a hole there at worst.
 */
void mesh_inbox_copy(const struct inbox *inbox, uint8_t *copy);

/* While no consumer runs. Returns how many cells had been taken and not freed. */
uint32_t mesh_inbox_free_taken(const struct inbox *inbox, uint32_t which);

enum ring_health {
    RING_SOUND,
    RING_HOLE,       /* the cell at the tail is claimed */
    RING_BAD_RECORD, /* it is full, with the wrong sum */
    RING_IMPOSSIBLE,
};

/* Nodes at work can make a sound ring look otherwise, so believe only an answer that lasts. */
enum ring_health mesh_inbox_examine(const struct inbox *inbox, uint32_t which, uint32_t *tail);

/* Drops the record at this position, if the tail is still there. */
bool mesh_inbox_drop(const struct inbox *inbox, uint32_t which, uint32_t tail);

#endif
