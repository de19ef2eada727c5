#include "abi/quick_clock.h"

#include "abi/atomics.h"

enum {
    SLOWEST_READING = 512, /* in ticks */
    LONGEST_GAP = 256 * QUICK_CLOCK_SPAN,
};

void mesh_quick_clock_set(struct quick_clock *clock, uint64_t before, uint64_t ns, uint64_t after)
{
    uint64_t ticks = after - clock->before, passed = ns - clock->ns;

    if (after - before > SLOWEST_READING || ticks < QUICK_CLOCK_SPAN)
        return;
    /* No counter that we use is slower than 1 GHz, unless it has been set back. */
    bool is_steady = ticks < LONGEST_GAP && passed <= ticks;
    *clock = (struct quick_clock){before, ns, after,
                                  is_steady ? (passed << QUICK_CLOCK_RATE_SHIFT) / ticks : 0};
}

uint64_t mesh_quick_clock_read(struct quick_clock *clock, uint64_t before)
{
    uint64_t ns = clock_now();

    cpu_settle(); /* or the counter might be read first */
    mesh_quick_clock_set(clock, before, ns, quick_clock_ticks());
    return ns;
}
