#include "abi/doorbell.h"

static uint64_t searching_bit(uint32_t node)
{
    return UINT64_C(1) << node % 32;
}

static uint64_t sleeping_bit(uint32_t node)
{
    return searching_bit(node) << 32;
}

static inline void become(struct mesh_doorbell *bell, uint32_t node, uint64_t bit)
{
    uint64_t *word = &bell->nodes[node / 32];
    uint64_t others = ~(searching_bit(node) | sleeping_bit(node));
    uint64_t seen = LOAD_ORDERED(word);

    while ((seen & ~others) != bit && !CAS_ORDERED(word, &seen, (seen & others) | bit))
        continue;
}

void mesh_doorbell_search(struct mesh_doorbell *bell, uint32_t node)
{
    become(bell, node, searching_bit(node));
}

void mesh_doorbell_leave(struct mesh_doorbell *bell, uint32_t node)
{
    uint64_t *word = &bell->nodes[node / 32];
    uint64_t ours = searching_bit(node) | sleeping_bit(node);

    if (LOAD_ORDERED(word) & ours)
        AND_ORDERED(word, ~ours);
}

void mesh_doorbell_sleep(struct mesh_doorbell *bell, uint32_t node, bool (*wanted)(void *),
                         void *arg, const struct timespec *until)
{
    /* Read first: a ring that sees our bit then changes this word, and the wait falls through. */
    uint32_t rings = LOAD_ORDERED(&bell->rings);

    become(bell, node, sleeping_bit(node));
    if (!wanted(arg))
        futex_wait(&bell->rings, rings, (uint32_t)searching_bit(node), until);
    mesh_doorbell_search(bell, node);
}

static void wake(struct mesh_doorbell *bell, uint32_t bits)
{
    ADD_ORDERED(&bell->rings, 1);
    futex_wake(&bell->rings, bits);
}

bool mesh_doorbell_is_first_searcher(const struct mesh_doorbell *bell, uint32_t node)
{
    for (uint32_t i = 0; i < node / 32; i++)
        if ((uint32_t)LOAD_RELAXED(&bell->nodes[i]) != 0)
            return false;
    return (LOAD_RELAXED(&bell->nodes[node / 32]) & (searching_bit(node) - 1)) == 0;
}

bool mesh_doorbell_has_sleeper(const struct mesh_doorbell *bell)
{
    for (int i = 0; i < DOORBELL_WORDS; i++)
        if (LOAD_ORDERED(&bell->nodes[i]) >> 32 != 0)
            return true;
    return false;
}

enum ring_outcome {
    RING_NEEDLESS,
    RING_WOKE,
    RING_AGAIN
};

static enum ring_outcome try_ring(struct mesh_doorbell *bell)
{
    uint64_t *word = NULL;
    uint64_t seen = 0;

    /* The lowest sleeper: always waking the same node keeps its cache warm. */
    for (int i = 0; i < DOORBELL_WORDS; i++) {
        uint64_t bits = LOAD_ORDERED(&bell->nodes[i]);

        if ((uint32_t)bits != 0)
            return RING_NEEDLESS;
        if (bits != 0 && !word) {
            word = &bell->nodes[i];
            seen = bits;
        }
    }
    if (!word)
        return RING_NEEDLESS;

    /* We mark it searching ourselves, so that rings made while it wakes cost no system call. */
    uint32_t node = (uint32_t)__builtin_ctzll(seen >> 32);
    if (!CAS_ORDERED(word, &seen, (seen & ~sleeping_bit(node)) | searching_bit(node)))
        return RING_AGAIN;
    wake(bell, (uint32_t)searching_bit(node));
    return RING_WOKE;
}

bool mesh_doorbell_ring(struct mesh_doorbell *bell)
{
    /* Bounded, so that a peer that scribbles on the words cannot hold the host here. */
    for (int tries = 0; tries < 16; tries++) {
        enum ring_outcome outcome = try_ring(bell);

        if (outcome != RING_AGAIN)
            return outcome == RING_WOKE;
    }
    mesh_doorbell_wake_all(bell);
    return true;
}

static void forget_searchers(struct mesh_doorbell *bell)
{
    for (int i = 0; i < DOORBELL_WORDS; i++)
        if ((uint32_t)LOAD_ORDERED(&bell->nodes[i]) != 0)
            AND_ORDERED(&bell->nodes[i], ~(uint64_t)UINT32_MAX);
}

void mesh_doorbell_nudge(struct mesh_doorbell *bell)
{
    forget_searchers(bell);
    mesh_doorbell_ring(bell);
}

void mesh_doorbell_wake_all(struct mesh_doorbell *bell)
{
    forget_searchers(bell);
    wake(bell, FUTEX_BITSET_MATCH_ANY);
}
