/* Reads and searches an uncompressed log file, even a damaged one. It may block. */
#ifndef LOGS_LOG_PLAIN_H
#define LOGS_LOG_PLAIN_H

#include "daemon/logs/log_record.h"

enum {
    LOG_CHUNK_BYTES = 128 * 1024
};

/* Reads up to the last newline that fits, if there is one. Returns 0 at the end, or -1. */
ssize_t log_plain_read(int fd, off_t offset, char chunk[LOG_CHUNK_BYTES]);

/* An offset not far before the first record that is numbered above `cursor`. */
off_t log_plain_seek(int fd, uint64_t cursor);

/* Gives 0 if there is no record in its last MiB. False if it cannot be read. */
bool log_plain_last_number(int fd, uint64_t *number);

/* Removes the half of a line that a kill may have left at the end. */
bool log_plain_mend(const char *path);

#endif
