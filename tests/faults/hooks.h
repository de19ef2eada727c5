/*
 * What tests/faults/hooked has, and meshvisord has not. It is otherwise linked from the same files.
 * tests/integration/helpers/hooked.py is the other end.
 */
#ifndef TESTS_FAULTS_HOOKS_H
#define TESTS_FAULTS_HOOKS_H

#include <stdbool.h>
#include <stdint.h>

/* Whether each allocation first asks the test if it may succeed. */
extern _Atomic bool hooks_asks;

/* What is allocated now. libev's arrays are left out: they only ever grow, when first needed. */
extern _Atomic int64_t hooks_blocks, hooks_mapped_bytes;

#endif
