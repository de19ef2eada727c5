#include "abi/spin.h"

#include "abi/atomics.h"
#include "abi/clock.h"

enum {
    /* Long enough for a sleeping peer to wake, or two sides that both sleep could never stop. */
    SPIN_NS = 60 * 1000,
    /* A sleep includes both sides' wake-ups, which a spin would save. */
    LONG_SLEEP_NS = 4 * SPIN_NS,
    LOOKS_PER_CLOCK_READ = 32,
    CLOSE_LOOKS = 12, /* the first, which a pause would make late by a tenth of a quick call */
    BRIEF_LOOKS = 64,
    MAX_PENALTY = 255,
};

static bool is_hopeless(const struct mesh_spin *spin)
{
    return (spin->shares_cpu && !spin->is_patient) || spin->slept_ns > LONG_SLEEP_NS;
}

bool mesh_spin_is_off(const struct mesh_spin *spin)
{
    return is_hopeless(spin) || spin->skips_left > 0;
}

enum spin_outcome mesh_spin_until(struct mesh_spin *spin, bool (*done)(void *), void *arg)
{
    if (is_hopeless(spin))
        return SPIN_SKIPPED;
    if (spin->skips_left > 0) {
        spin->skips_left--;
        return SPIN_SKIPPED;
    }
    uint64_t length = spin->is_patient ? LONG_SLEEP_NS : SPIN_NS;
    for (uint64_t end = 0, now = 0; now <= end; end = end ? end : now + length) {
        for (int i = 0; i < LOOKS_PER_CLOCK_READ; i++) {
            if (done(arg)) {
                spin->penalty /= 2;
                return SPIN_DONE;
            }
            if (now == 0 && i < CLOSE_LOOKS)
                cpu_settle();
            else
                cpu_relax();
        }
        now = clock_now();
    }
    spin->skips_left = spin->penalty;
    if (spin->penalty < MAX_PENALTY)
        spin->penalty = 2 * spin->penalty + 1;
    return SPIN_FAILED;
}

enum spin_outcome mesh_spin_briefly(struct mesh_spin *spin, bool (*done)(void *), void *arg)
{
    for (int i = 0; i < BRIEF_LOOKS && !spin->shares_cpu; i++) {
        if (done(arg)) {
            spin->slept_ns = spin->skips_left = 0;
            return SPIN_DONE;
        }
        cpu_relax();
    }
    return SPIN_SKIPPED;
}
