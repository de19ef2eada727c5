/*
 * A short busy wait before sleeping, for as long as it pays.
 *
 * Spinning wins when the other side runs on another CPU and is nearly done. When the two share a
 * CPU, or work is rare, it only burns time, so each spin that fails doubles the waits that skip it.
 */
#ifndef ABI_SPIN_H
#define ABI_SPIN_H

#include <stdbool.h>
#include <stdint.h>

/* One waiter's memory of how spinning went. Start from zero. */
struct mesh_spin {
    uint32_t skips_left, penalty;
};

/* True as soon as done(arg) is. False when it is time to sleep. */
bool mesh_spin_until(struct mesh_spin *spin, bool (*done)(void *), void *arg);

#endif
