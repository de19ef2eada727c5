/*
 * A compressed log file, which zstdcat can read. It may block.
 *
 * Each chunk of whole lines is a checksummed zstd frame. Before it stands a label, a skippable
 * frame with the chunk's last number and its size. So a reader decompresses only the chunk that it
 * wants, and damage to one chunk spares the others.
 */
#ifndef LOGS_LOG_PACKED_H
#define LOGS_LOG_PACKED_H

#include "daemon/logs/log_plain.h"

struct log_label {
    uint64_t last;
    off_t start, end; /* of the chunk's frame; the next label is at its end */
};

/* Compresses a whole plain file. After a failure errno says why. */
bool log_packed_write(int plain, int packed);

/* False at the end of the file, and if the label is damaged. */
bool log_packed_label(int fd, off_t offset, struct log_label *label);

/* Returns the chunk's length, or -1 if it is damaged. */
ssize_t log_packed_read(int fd, const struct log_label *label, char chunk[LOG_CHUNK_BYTES]);

#endif
