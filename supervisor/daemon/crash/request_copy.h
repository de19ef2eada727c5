/*
 * Copies a crashed call's request into its report. A small one is copied on the loop. One over 1
 * MiB is copied first, on a thread that never waits for the disk, and the call's verdict waits for
 * that, since its caller may then reuse the page.
 */
#ifndef CRASH_REQUEST_COPY_H
#define CRASH_REQUEST_COPY_H

#include "daemon/crash/reports.h"

struct request_source {
    const uint8_t *bytes; /* if this is NULL, it is at `off` in `fd` */
    int fd;
    uint64_t off;
    size_t len;
};

/* Start from zero. */
struct request_copy {
    struct job job;
    struct reports *reports;
    struct request_source source;
    void (*done)(struct request_copy *copy);
    bool is_under_way;
    uint8_t *bytes;
};

/* True if it has begun a copy. The source must then stay as it is until `done` is called. */
bool request_copy_ahead(struct request_copy *copy, struct reports *reports,
                        struct request_source source, void (*done)(struct request_copy *copy));

/* Puts the request in the report: from the copy, if one was made of this source. */
Meshpb__CrashKeeping request_copy_keep(struct request_copy *copy, struct draft *report,
                                       struct request_source source);

/* Frees whatever no report took. */
void request_copy_free(struct request_copy *copy);

#endif
