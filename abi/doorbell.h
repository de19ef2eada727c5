/*
 * The doorbell: how idle nodes sleep, and how whoever adds work wakes just enough of them.
 *
 * A node is busy, searching or sleeping:
 *
 *     busy --search--> searching --sleep--> sleeping --ring, or waking by itself--> searching
 *     any --leave--> busy
 *
 * Work is never left unseen, because of three duties:
 *   - whoever adds work, with an ORDERED store, then rings;
 *   - a node looks for work once more after it has marked itself sleeping;
 *   - a node that leaves, to work or to halt, looks too, and rings if work still waits.
 *
 * A ring does nothing while some node searches. If that node is paused or dead, or its ringer was,
 * the work waits until someone loses patience: mesh_doorbell_nudge and _wake_all are always safe.
 */
#ifndef ABI_DOORBELL_H
#define ABI_DOORBELL_H

#include "abi/atomics.h"

enum {
    DOORBELL_NODES = 256,
    DOORBELL_WORDS = DOORBELL_NODES / 32
};

struct mesh_doorbell {
    /*
     * For 32 nodes a word: searching in the low half and sleeping in the high one, so that one CAS
     * moves a node between the two. Bits, not counts, so that the host can clear a dead node's.
     */
    _Alignas(CACHE_LINE) uint64_t nodes[DOORBELL_WORDS];
    _Alignas(CACHE_LINE) uint32_t rings; /* the futex */
};

void mesh_doorbell_search(struct mesh_doorbell *bell, uint32_t node);

/*
 * Sleeps, unless wanted(arg), which must use ORDERED loads; at most until then, if that is not
 * NULL. The node is searching afterwards.
 */
void mesh_doorbell_sleep(struct mesh_doorbell *bell, uint32_t node, bool (*wanted)(void *),
                         void *arg, const struct timespec *until);

/* Also for the host, on behalf of a dead node. */
void mesh_doorbell_leave(struct mesh_doorbell *bell, uint32_t node);

/* Whether no node with a lower number is searching. */
bool mesh_doorbell_is_first_searcher(const struct mesh_doorbell *bell, uint32_t node);

bool mesh_doorbell_has_sleeper(const struct mesh_doorbell *bell);

/* True if it woke a node. */
bool mesh_doorbell_ring(struct mesh_doorbell *bell);

/* These stop believing that anyone searches, and then wake one node, or all. */
void mesh_doorbell_nudge(struct mesh_doorbell *bell);
void mesh_doorbell_wake_all(struct mesh_doorbell *bell);

#endif
