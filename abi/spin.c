#include "abi/spin.h"

#include "abi/atomics.h"
#include "abi/clock.h"

enum {
    SPIN_NS = 20000,
    LOOKS_PER_CLOCK_READ = 32,
    MAX_PENALTY = 255
};

bool mesh_spin_until(struct mesh_spin *spin, bool (*done)(void *), void *arg)
{
    if (spin->skips_left > 0) {
        spin->skips_left--;
        return false;
    }
    uint64_t end = clock_now() + SPIN_NS;
    do {
        for (int i = 0; i < LOOKS_PER_CLOCK_READ; i++) {
            if (done(arg)) {
                spin->penalty = 0;
                return true;
            }
            cpu_relax();
        }
    } while (clock_now() < end);

    if (spin->penalty < MAX_PENALTY)
        spin->penalty = 2 * spin->penalty + 1;
    spin->skips_left = spin->penalty;
    return false;
}
