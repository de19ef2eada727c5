#include "daemon/mailbox/total.h"

#include <stdbool.h>

/* A wrap may be this many times the largest rise so far, or this small in any case. */
enum {
    SURGE = 16,
    SMALL_RISE = 1 << 24
};

/* Only the size of the step tells a word that wrapped from one that was zeroed. */
static bool could_have_risen(const struct total *total, uint32_t word, uint32_t rise)
{
    bool wrapped = word < total->seen;

    return rise <= INT32_MAX &&
           (!wrapped || rise <= SMALL_RISE || rise <= (uint64_t)SURGE * total->pace);
}

void total_follow(struct total *total, uint32_t word)
{
    uint32_t rise = word - (uint32_t)total->seen;

    if (could_have_risen(total, word, rise)) {
        total->sum += rise;
        total->pace = rise > total->pace ? rise : total->pace;
    }
    total->seen = word;
}

void total_follow64(struct total *total, uint64_t word, uint64_t most)
{
    if (word >= total->seen && most >= total->sum && word - total->seen <= most - total->sum)
        total->sum += word - total->seen;
    total->seen = word;
}

void total_skip(struct total *total, uint64_t word)
{
    total->seen = word;
}
