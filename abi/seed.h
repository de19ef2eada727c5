/* Makes many seeds from one: the host's for each task, and a task's for its generator. */
#ifndef ABI_SEED_H
#define ABI_SEED_H

#include <stdint.h>

/* SplitMix64, by Steele, Lea and Flood. */
static inline uint64_t seed_next(uint64_t *state)
{
    uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);

    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

#endif
