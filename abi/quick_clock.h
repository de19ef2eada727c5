/*
 * clock_now(), for a thread that asks several times a microsecond.
 *
 * A true reading waits for every earlier instruction, and costs a quarter of a quick call. So for a
 * *span* after one, 13 us at 2.5 GHz, the time comes from the CPU's counter, at the rate that this
 * had since the reading before. Every error in that rate makes it too low. Such a time is thus a
 * little behind the true one, by a span at most, and never ahead.
 *
 * A kernel that distrusts the counter is slow to tell the time, and a slow reading is not built on.
 */
#ifndef ABI_QUICK_CLOCK_H
#define ABI_QUICK_CLOCK_H

#include "abi/clock.h"

#include <stdbool.h>

enum {
    QUICK_CLOCK_SPAN = 32768, /* in ticks of the counter */
    QUICK_CLOCK_RATE_SHIFT = 16,
};

/* One thread's. Start from zero. */
struct quick_clock {
    uint64_t before, ns, after; /* a true reading, and the counter on each side of it */
    uint64_t rate;              /* ns for a tick, shifted; 0 if it is not known */
};

/* 0 where a true reading is as cheap, or the counter is too coarse. */
static inline uint64_t quick_clock_ticks(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
}

/* Takes note of a true reading. */
void mesh_quick_clock_set(struct quick_clock *clock, uint64_t before, uint64_t ns, uint64_t after);

/* Makes one, and returns it. */
uint64_t mesh_quick_clock_read(struct quick_clock *clock, uint64_t before);

/* The time when the counter has this value, or 0 if that takes a true reading. */
static inline uint64_t quick_clock_at(const struct quick_clock *clock, uint64_t ticks)
{
    uint64_t since = ticks - clock->after;

    if (since >= QUICK_CLOCK_SPAN || clock->rate == 0)
        return 0;
    return clock->ns + (since * clock->rate >> QUICK_CLOCK_RATE_SHIFT);
}

/* `earlier` is any time that the result must not precede, such as a true reading. */
static inline uint64_t quick_clock_now(struct quick_clock *clock, uint64_t earlier)
{
    uint64_t ticks = quick_clock_ticks(), now = quick_clock_at(clock, ticks);

    if (now == 0)
        now = mesh_quick_clock_read(clock, ticks);
    return now > earlier ? now : earlier;
}

#endif
