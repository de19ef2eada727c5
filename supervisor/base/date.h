/* The wall clock, which only ever labels things. Durations use abi/clock.h. */
#ifndef BASE_DATE_H
#define BASE_DATE_H

#include <stdint.h>

enum {
    DATE_SIZE = 40
};

/* Milliseconds since 1970. */
uint64_t date_now_ms(void);

/* As 2026-01-31T23:59:59.999Z. Returns `out`. */
const char *date_format(char out[DATE_SIZE], uint64_t ms);

#endif
