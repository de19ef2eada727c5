/*
 * Takes lines for a log file or for standard error, and never makes the loop wait. Lines that find
 * the backlog full, or cannot be written, are dropped. One in their place, with the number of the
 * first, says how many.
 */
#ifndef LOGS_SINK_H
#define LOGS_SINK_H

#include "base/buffer.h"
#include "daemon/logs/log_tidy.h"

#include <stdint.h>

enum {
    SINK_BACKLOG_BYTES = 1024 * 1024
};

/* Lines of one sink that follow each other. All 0 if there are none. */
struct sink_span {
    uint64_t first, last, count;
};

/* Where sinks write. */
struct sink_place {
    struct job_thread thread;
    const char *folder; /* NULL for standard error, which needs none of the rest */
    uint64_t file_bytes;
    struct log_tidier *tidier;
};

struct sink {
    struct sink_place *place;
    const char *name, *speaker; /* of its files, and in its own lines */
    uint64_t dropped;           /* lines, ever */

    struct buffer backlog;
    struct sink_span waiting;
    struct sink_span gap_before, gap_after; /* unreported losses on either side of the backlog */

    bool busy;
    struct sink_span gap_to_report, writing; /* constant while `busy` */

    /* The background thread's, while `busy`. */
    struct job job;
    struct buffer batch;
    struct sink_span lost;
    bool mended, reported, rotated;
};

/* It keeps the strings. */
void sink_init(struct sink *sink, struct sink_place *place, const char *name, const char *speaker);

/* The line is a whole record. */
void sink_add(struct sink *sink, uint64_t number, const char *line, size_t len);

/* Tries again to report a gap, in case the disk has room now. */
void sink_retry(struct sink *sink);

/* Lines up to this number have been written or dropped. */
uint64_t sink_settled(const struct sink *sink);

/* The dropped lines among those, of which the file may say nothing yet. */
struct sink_span sink_unreported(const struct sink *sink);

/* Not while it is busy. */
void sink_free(struct sink *sink);

#endif
