#include "admin/histogram.h"

enum {
    EXACT = 2 << HISTOGRAM_BITS
};

static unsigned bucket_of(uint64_t value)
{
    if (value < EXACT)
        return (unsigned)value;
    unsigned dropped = 63 - HISTOGRAM_BITS - (unsigned)__builtin_clzll(value);
    return (dropped << HISTOGRAM_BITS) + (unsigned)(value >> dropped);
}

static uint64_t highest_in(unsigned bucket)
{
    if (bucket < EXACT)
        return bucket;
    unsigned dropped = (bucket >> HISTOGRAM_BITS) - 1;
    uint64_t kept = bucket - (dropped << HISTOGRAM_BITS);
    return kept << dropped | ((UINT64_C(1) << dropped) - 1);
}

void histogram_add(struct histogram *histogram, uint64_t value)
{
    histogram->buckets[bucket_of(value)]++;
    histogram->count++;
    if (value > histogram->max)
        histogram->max = value;
}

uint64_t histogram_percentile(const struct histogram *histogram, unsigned per_mille)
{
    uint64_t rank = (histogram->count * per_mille + 999) / 1000, seen = 0;

    for (unsigned bucket = 0; highest_in(bucket) < histogram->max; bucket++)
        if ((seen += histogram->buckets[bucket]) >= rank)
            return highest_in(bucket);
    return histogram->max;
}
