/*
 * Gives the memory of large payloads back to the kernel, once their page has lain idle for a tick.
 * Doing it after each call would cost more than the call, and freeing a gigabyte blocks.
 */
#ifndef CALLS_TRIM_H
#define CALLS_TRIM_H

#include "base/lane.h"
#include "daemon/calls/direct.h"
#include "daemon/mailbox/extension.h"

struct trimmer {
    struct trim *under_way; /* or NULL */
};

/* Call it about once a second. The task file must be closed on the same lane, and so later. */
void trimmer_tick(struct trimmer *trimmer, struct direct *direct, const struct extension *extension,
                  struct lane *lane);

/* Before the task file is unmapped. */
void trimmer_close(struct trimmer *trimmer);

#endif
