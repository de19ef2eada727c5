/*
 * Where a task finds its request: memory that it may edit without changing what was sent, and that
 * is followed by zeros which it can read and not write.
 *
 * A request is copied, which costs far less than a change of mapping. One that is too large to keep
 * a copy of, or that comes from the same place call after call, is mapped privately instead.
 */
#ifndef WORKER_REQUEST_ROOM_H
#define WORKER_REQUEST_ROOM_H

#include "worker-sdk/maps.h"

/* A range of address space, the last page of which cannot be touched. */
struct reservation {
    uint8_t *base;
    size_t bytes;
};

/* Where large requests have come from. */
struct request_origin {
    uint32_t serial, index;
    size_t whole; /* bytes, in the kernel's pages that they fill; 0 if there is no such origin */
    uint32_t repeats;
    struct reservation mapping;
};

/* Start from zero. */
struct request_room {
    struct reservation copies;
    uint8_t *end;          /* of each copy, and so where the zeros begin */
    size_t writable, used; /* bytes before that */

    /* Two, since a caller that writes in place takes turns between two pages. */
    struct request_origin origins[2];
    uint32_t latest; /* which of them the last request came from */
    long faults;     /* of the process, when the mappings were last known to be unedited */
};

/* NULL if there is no room. */
uint8_t *mesh_request_room_fill(struct request_room *room, struct maps *maps,
                                const struct page_claim *claim, uint32_t len, bool in_area);

/* After each task, and best after its answer. */
void mesh_request_room_tidy(struct request_room *room);

void mesh_request_room_close(struct request_room *room);

#endif
