#include "abi/exchange.h"

#include "abi/atomics.h"
#include "abi/clock.h"

#include <mesh/abi/header.h>
#include <string.h>

static uint64_t *counter_of(mesh_mailbox box, uint32_t rank)
{
    return mesh_mailbox_word64(box, mesh_ex_counter(rank));
}

/* The low half, since the mailbox is little-endian. */
static uint32_t *futex_of(mesh_mailbox box, uint32_t rank)
{
    return mesh_mailbox_word(box, mesh_ex_counter(rank));
}

static uint32_t *slot_of(mesh_mailbox box, uint32_t rank, uint64_t round)
{
    return mesh_mailbox_word(box, mesh_ex_slots(rank) + round % 2 * MESH_EX_SLOT_BYTES);
}

/* Release and acquire, so that whoever sees any word of a write also sees the counter before it. */
static void write_slot(uint32_t *slot, const uint32_t words[EXCHANGE_VALUES])
{
    for (size_t i = 0; i < EXCHANGE_VALUES; i++)
        STORE_RELEASE(&slot[i], words[i]);
}

static void read_slot(const uint32_t *slot, uint32_t words[EXCHANGE_VALUES])
{
    for (size_t i = 0; i < EXCHANGE_VALUES; i++)
        words[i] = LOAD_ACQUIRE(&slot[i]);
}

uint64_t mesh_exchange_round(mesh_mailbox box, uint32_t rank)
{
    return LOAD_ACQUIRE(counter_of(box, rank));
}

void mesh_exchange_wait(mesh_mailbox box, uint32_t rank, uint64_t seen, uint64_t until)
{
    struct timespec when = clock_timespec(until);

    futex_wait(futex_of(box, rank), (uint32_t)seen, FUTEX_BITSET_MATCH_ANY, &when);
}

void mesh_exchange_publish(mesh_mailbox box, uint32_t rank, uint64_t round,
                           const float values[EXCHANGE_VALUES])
{
    uint32_t words[EXCHANGE_VALUES];

    memcpy(words, values, sizeof words);
    write_slot(slot_of(box, rank, round), words);
    STORE_RELEASE(counter_of(box, rank), round);
    futex_wake(futex_of(box, rank), FUTEX_BITSET_MATCH_ANY);
}

bool mesh_exchange_await(mesh_mailbox box, uint32_t size, uint64_t round, uint64_t until,
                         uint64_t nap_ns)
{
    for (uint32_t rank = 0; rank < size; rank++) {
        for (uint64_t seen, now; (seen = mesh_exchange_round(box, rank)) < round;) {
            if ((now = clock_now()) >= until)
                return false;
            mesh_exchange_wait(box, rank, seen, clock_earlier(until, now + nap_ns));
        }
    }
    return true;
}

void mesh_exchange_add(mesh_mailbox box, uint32_t size, uint64_t round, float sum[EXCHANGE_VALUES])
{
    for (uint32_t rank = 0; rank < size; rank++) {
        uint32_t words[EXCHANGE_VALUES];
        float values[EXCHANGE_VALUES];

        read_slot(slot_of(box, rank, round), words);
        memcpy(values, words, sizeof values);
        /* Not from 0, which would turn -0 into 0. */
        for (size_t i = 0; i < EXCHANGE_VALUES; i++)
            sum[i] = rank == 0 ? values[i] : sum[i] + values[i];
    }
}

static bool is_epoch(mesh_mailbox box, uint32_t epoch)
{
    return mesh_mailbox_get(box, MESH_H_GROUP_EPOCH) == epoch;
}

bool mesh_exchange_read(mesh_mailbox box, uint32_t epoch, uint32_t rank, struct exchange_rank *copy)
{
    /* A node gets two rounds on only with our help, so this cannot go round many times. */
    do {
        copy->round = mesh_exchange_round(box, rank);
        read_slot(slot_of(box, rank, 0), copy->slots[0]);
        read_slot(slot_of(box, rank, 1), copy->slots[1]);
    } while (mesh_exchange_round(box, rank) != copy->round);
    return is_epoch(box, epoch);
}

bool mesh_exchange_apply(mesh_mailbox box, uint32_t epoch, uint32_t rank,
                         const struct exchange_rank *copy)
{
    /* Before the epoch: if the host then clears the page the swap fails, unless this is 0. */
    uint64_t round = mesh_exchange_round(box, rank);

    if (copy->round <= round || !is_epoch(box, epoch))
        return false;
    /* A slot that the page has already may be in use. */
    if (copy->round - round > 1)
        write_slot(slot_of(box, rank, copy->round - 1), copy->slots[(copy->round - 1) % 2]);
    write_slot(slot_of(box, rank, copy->round), copy->slots[copy->round % 2]);
    if (!CAS_ORDERED(counter_of(box, rank), &round, copy->round))
        return false;
    futex_wake(futex_of(box, rank), FUTEX_BITSET_MATCH_ANY);
    return true;
}

void mesh_exchange_set(mesh_mailbox box, uint32_t rank, const struct exchange_rank *copy)
{
    write_slot(slot_of(box, rank, 0), copy->slots[0]);
    write_slot(slot_of(box, rank, 1), copy->slots[1]);
    STORE_RELEASE(counter_of(box, rank), copy->round);
}
