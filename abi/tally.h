/*
 * Counts of callers' calls, by verdict and by time. The supervisor sees few of the calls, so each
 * is counted by whoever ends it:
 *
 *     a node       the calls on pages that it finishes, and the times of all that it runs
 *     a caller     those that no node ever had, in the bell file
 *     the host     those that it answers itself, which includes every relayed one
 *
 * A node has a tally of its own, and so needs no locked instruction. The words are never reset: the
 * host adds up their rises, and passes over any that no counting could have made.
 */
#ifndef ABI_TALLY_H
#define ABI_TALLY_H

#include "abi/atomics.h"
#include "abi/clock.h"

#include <string.h>

enum {
    /* A verdict is counted at its mesh_status. This follows those: its caller had left early. */
    TALLY_CANCELLED = 11,
    TALLY_VERDICTS,

    TALLY_BUCKETS = 17,
    TALLY_MESSAGE_BYTES = 256,
    STAMP_SHIFT = 10,
};

/* The longest time that each bucket takes. */
static const uint64_t TALLY_BOUNDS_NS[TALLY_BUCKETS] = {
    10 * NS_PER_US,  100 * NS_PER_US, NS_PER_MS,        2500 * NS_PER_US, 5 * NS_PER_MS,
    10 * NS_PER_MS,  25 * NS_PER_MS,  50 * NS_PER_MS,   100 * NS_PER_MS,  250 * NS_PER_MS,
    500 * NS_PER_MS, NS_PER_S,        2500 * NS_PER_MS, 5 * NS_PER_S,     10 * NS_PER_S,
    60 * NS_PER_S,   UINT64_MAX,
};

struct tally_times {
    uint64_t sum_ns;
    uint64_t buckets[TALLY_BUCKETS];
};

struct tally {
    uint64_t verdicts[TALLY_VERDICTS];
    struct tally_times running, queued;
};

struct tally_failure {
    uint64_t at; /* 0 while the message is being written */
    char message[TALLY_MESSAGE_BYTES];
};

struct node_tally {
    _Alignas(2 * CACHE_LINE) struct tally counts;
    struct tally_failure failure; /* its latest */
};

/* When a call was queued, in 32 bits, which go round in 73 minutes. 0 is for none. */
static inline uint32_t tally_stamp(uint64_t now)
{
    uint32_t stamp = (uint32_t)(now >> STAMP_SHIFT);

    return stamp + (stamp == 0);
}

/* A node may date a task's start by the end of the one before, and so earlier than its stamp. */
static inline uint64_t tally_since(uint32_t stamp, uint64_t now)
{
    uint32_t ticks = (uint32_t)(now >> STAMP_SHIFT) - stamp;

    return ticks > UINT32_MAX - (NS_PER_S >> STAMP_SHIFT) ? 0 : (uint64_t)ticks << STAMP_SHIFT;
}

/* A node's end. */

static inline void tally_add(uint64_t *word, uint64_t more)
{
    STORE_RELEASE(word, LOAD_RELAXED(word) + more);
}

static inline void tally_time(struct tally_times *times, uint64_t ns)
{
    size_t bucket = 0;

    while (ns > TALLY_BOUNDS_NS[bucket])
        bucket++;
    tally_add(&times->buckets[bucket], 1);
    tally_add(&times->sum_ns, ns);
}

static inline void tally_times(struct tally *tally, uint32_t stamp, uint64_t start, uint64_t end)
{
    tally_time(&tally->running, end - start);
    if (stamp != 0)
        tally_time(&tally->queued, tally_since(stamp, start));
}

static inline void tally_note_failure(struct tally_failure *failure, uint64_t now,
                                      const char *message)
{
    size_t len = strnlen(message, TALLY_MESSAGE_BYTES - 1);

    STORE_RELAXED(&failure->at, 0);
    for (size_t i = 0; i < len; i++)
        STORE_RELEASE(&failure->message[i], message[i]);
    STORE_RELEASE(&failure->message[len], '\0');
    STORE_RELEASE(&failure->at, now);
}

/* The host's end. False if there is none, or the node is writing the next. */
static inline bool tally_read_failure(const struct tally_failure *failure,
                                      struct tally_failure *copy)
{
    copy->at = LOAD_ACQUIRE(&failure->at);
    for (size_t i = 0; i < TALLY_MESSAGE_BYTES - 1; i++)
        copy->message[i] = LOAD_ACQUIRE(&failure->message[i]);
    copy->message[TALLY_MESSAGE_BYTES - 1] = '\0';
    return copy->at != 0 && copy->at == LOAD_RELAXED(&failure->at);
}

#endif
