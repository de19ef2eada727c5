/*
 * Takes lines for a log file or for standard error, and never makes the loop wait.
 *
 * Lines that find the backlog full, or that cannot be written, are dropped and counted. A line in
 * their place says how many.
 */
#ifndef STORE_SINK_H
#define STORE_SINK_H

#include "base/buffer.h"
#include "base/lane.h"

#include <stdint.h>

enum {
    SINK_BACKLOG_BYTES = 1024 * 1024,
    SINK_FILE_BYTES = 16 * 1024 * 1024, /* then the file becomes NAME.log.1 */
};

struct sink {
    struct lane *lane;
    const char *folder; /* NULL for standard error */
    const char *name;
    uint64_t dropped; /* lines, ever */

    struct buffer backlog;
    uint64_t gap_before, gap_after; /* unreported losses on either side of the backlog */

    /* The lane's, while `busy`. */
    bool busy;
    struct job job;
    struct buffer batch;
    uint64_t gap_to_report, lost;
};

/* It keeps the strings. */
void sink_init(struct sink *sink, struct lane *lane, const char *folder, const char *name);

/* The line ends in a newline. */
void sink_add(struct sink *sink, const char *line, size_t len);

/* Tries again to report a gap, in case the disk has room now. */
void sink_retry(struct sink *sink);

/* Not while it is busy. */
void sink_free(struct sink *sink);

#endif
