/*
 * Shared memory that has no name, so nothing is left behind however the supervisor ends. It is a
 * memfd, sealed against resizing: shrinking it would kill every process that maps it with SIGBUS.
 */
#ifndef MAILBOX_SEGMENT_H
#define MAILBOX_SEGMENT_H

#include "base/job_thread.h"

#include <stddef.h>
#include <stdint.h>

enum segment_kind {
    SEGMENT_MEMFD,    /* sparse */
    SEGMENT_RESERVED, /* it has all of its memory from the start, and keeps it */
};

struct segment {
    enum segment_kind kind;
    int fd;
    uint8_t *base; /* NULL until it is mapped */
    size_t mapped;
    struct closing *closing; /* made ahead, so that segment_close_later cannot fail */
};

#define SEGMENT_CLOSED ((struct segment){.fd = -1})

/* Maps the first `mapped` bytes, which may be none. `name` is for messages and /proc. */
bool segment_open(struct segment *segment, enum segment_kind kind, const char *name, uint64_t bytes,
                  size_t mapped, struct error *error);

/* Zeroes mapped bytes, giving the memory back where it can. */
void segment_zero(const struct segment *segment, size_t off, size_t bytes);

void segment_close(struct segment *segment);

/* The same, with the file closed on a background thread, since freeing its memory may take long. */
void segment_close_later(struct segment *segment, struct job_thread *thread);

#endif
