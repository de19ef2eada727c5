/*
 * The exchange page: a node's, the relay's and the host's ends of a lockstep round.
 *
 * A rank publishes round n by filling its slot n % 2 and then storing n in its counter. It does so
 * only once every counter has reached n - 1, so no counter is ever two ahead of another, and a slot
 * is not written again until everyone has finished with it.
 *
 * On each machine the node writes its own rank's words, and the relay all the others'. Whoever
 * raises a counter wakes the futex on its low half.
 */
#ifndef ABI_EXCHANGE_H
#define ABI_EXCHANGE_H

#include <mesh/abi/exchange.h>
#include <mesh/mailbox.h>

enum {
    EXCHANGE_VALUES = 8
};

/* A copy of one rank's words. */
struct exchange_rank {
    uint64_t round;
    uint32_t slots[2][EXCHANGE_VALUES];
};

uint64_t mesh_exchange_round(mesh_mailbox box, uint32_t rank);

/* Sleeps while a counter is `seen`, until that monotonic time at the latest. */
void mesh_exchange_wait(mesh_mailbox box, uint32_t rank, uint64_t seen, uint64_t until);

/* A node's end. */

void mesh_exchange_publish(mesh_mailbox box, uint32_t rank, uint64_t round,
                           const float values[EXCHANGE_VALUES]);

/* Whether every counter reaches the round in time. It looks again at least every `nap_ns`. */
bool mesh_exchange_await(mesh_mailbox box, uint32_t size, uint64_t round, uint64_t until,
                         uint64_t nap_ns);

/* From left to right, so that every machine gets the same bits. */
void mesh_exchange_add(mesh_mailbox box, uint32_t size, uint64_t round, float sum[EXCHANGE_VALUES]);

/* The relay's end. Each does nothing, and is false, unless H_GROUP_EPOCH is `epoch` throughout. */

/* The older slot may be torn, but only once every rank has it. */
bool mesh_exchange_read(mesh_mailbox box, uint32_t epoch, uint32_t rank,
                        struct exchange_rank *copy);

/* Also false unless the copy is ahead of the page. */
bool mesh_exchange_apply(mesh_mailbox box, uint32_t epoch, uint32_t rank,
                         const struct exchange_rank *copy);

/* The host's end, while no node runs. To clear a rank, it first makes the epoch 0. */
void mesh_exchange_set(mesh_mailbox box, uint32_t rank, const struct exchange_rank *copy);

#endif
