/*
 * Gives the memory of large payloads back to the kernel, once their page has lain idle for a tick.
 * Doing it after each call would cost more than the call, and freeing a gigabyte blocks.
 */
#ifndef CALLS_TRIM_H
#define CALLS_TRIM_H

#include "daemon/calls/direct.h"

struct trimmer {
    struct trim *under_way; /* or NULL */
};

/* Call it about once a second. It uses the background thread that closes the files, which so
 * outlast it. */
void trimmer_tick(struct trimmer *trimmer, struct direct *direct);

/* Before the page files are unmapped. */
void trimmer_close(struct trimmer *trimmer);

#endif
