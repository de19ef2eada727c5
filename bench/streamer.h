/* What the rows of streams ask of their worker. The request is this, and so is a call's answer. */
#ifndef BENCH_STREAMER_H
#define BENCH_STREAMER_H

#include <stdint.h>
#include <string.h>

enum {
    STREAMER_LARGEST = 64 * 1024
};

struct stream_order {
    uint64_t count;  /* of pieces; 0 for a plain answer */
    uint64_t size;   /* at least 16 */
    uint64_t gap_ns; /* to spin before each. If it is not 0, each starts with the time */
    uint64_t padding[5];
};

/* A piece ends in its number. */
static inline void streamer_mark(uint8_t *piece, size_t size, uint64_t number)
{
    memcpy(piece + size - sizeof number, &number, sizeof number);
}

#endif
