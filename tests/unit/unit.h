/* What the Check programs share: main(), and seeded random numbers. */
#ifndef TESTS_UNIT_H
#define TESTS_UNIT_H

#include <check.h>
#include <stdint.h>

/* Each program defines this. */
void unit_add_tests(TCase *tests);

/* A number below `bound`. The same state gives the same numbers everywhere. */
uint32_t unit_random(uint64_t *state, uint32_t bound);

#endif
