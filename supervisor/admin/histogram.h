/*
 * Percentiles of any number of values, in fixed memory.
 *
 * Values below 256 are counted exactly. Above that, each power of two is cut into 128 buckets, so a
 * percentile is never too low, and is less than 1% too high.
 */
#ifndef ADMIN_HISTOGRAM_H
#define ADMIN_HISTOGRAM_H

#include <stdint.h>

enum {
    HISTOGRAM_BITS = 7,
    HISTOGRAM_BUCKETS = (64 - HISTOGRAM_BITS + 1) << HISTOGRAM_BITS
};

/* Start from zero. */
struct histogram {
    uint64_t count, max;
    uint64_t buckets[HISTOGRAM_BUCKETS];
};

void histogram_add(struct histogram *histogram, uint64_t value);

/* What `per_mille` thousandths of the values do not exceed: 500 is the median. 0 if it is empty. */
uint64_t histogram_percentile(const struct histogram *histogram, unsigned per_mille);

#endif
