/*
 * A short busy wait before sleeping, for as long as it pays.
 *
 * Spinning wins when the other side runs on another CPU and is nearly done. So a waiter skips it if
 * the last wait was long, or if the two sides share a CPU. And where that guess is wrong, as on a
 * crowded machine, each spin that fails doubles the number of waits that skip it.
 */
#ifndef ABI_SPIN_H
#define ABI_SPIN_H

#include <stdbool.h>
#include <stdint.h>

/* One waiter's memory of how waiting went. Start from zero. */
struct mesh_spin {
    bool shares_cpu;   /* the owner sets these two */
    uint64_t slept_ns; /* in the last wait that did not end in a spin */

    /*
     * For an owner whose spin takes no CPU from others. It outlasts a slow wake, and tries even
     * on a shared CPU: where wakes are slow, two sides that sleep keep being moved to the same one.
     */
    bool is_patient;

    uint32_t skips_left, penalty;
};

enum spin_outcome {
    SPIN_DONE,
    SPIN_SKIPPED,
    SPIN_FAILED
};

/* Whether the next spin would be skipped. */
bool mesh_spin_is_off(const struct mesh_spin *spin);

/* SPIN_DONE as soon as done(arg) is true. Otherwise it is time to sleep. */
enum spin_outcome mesh_spin_until(struct mesh_spin *spin, bool (*done)(void *), void *arg);

/* After SPIN_SKIPPED, for less time than a sleep costs. If that is enough, waits spin again. */
enum spin_outcome mesh_spin_briefly(struct mesh_spin *spin, bool (*done)(void *), void *arg);

#endif
