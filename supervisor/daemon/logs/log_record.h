/*
 * A line of a log file. Its number rises through all logs and runs, and alone gives the order.
 *
 *     2026-01-31T23:59:59.999Z #1042 hello[4121]: the text
 */
#ifndef LOGS_LOG_RECORD_H
#define LOGS_LOG_RECORD_H

#include "base/text.h"

#include <stdbool.h>
#include <sys/types.h>

enum {
    LOG_LINE_BYTES = 4096, /* before escaping; a longer line is cut */
    LOG_RECORD_BYTES = 128 + TEXT_ESCAPED_SIZE(LOG_LINE_BYTES),
};

struct log_record {
    uint64_t number, time_ms;
    pid_t pid;        /* 0 for what the supervisor says */
    const char *text; /* without the newline */
    size_t len;
};

/* Escapes the text, and points the record at that copy. Returns the length, with the newline. */
size_t log_record_format(char line[LOG_RECORD_BYTES], const char *name, struct log_record *record);

/* Steps *at over one line. False if that is not a whole record. */
bool log_record_parse(const char **at, const char *end, struct log_record *record);

/* The number of the last record among these lines, or 0. */
uint64_t log_record_last_number(const char *lines, size_t len);

/* The length of the whole lines that these bytes start with. */
size_t log_record_whole_lines(const char *bytes, size_t len);

/* Reads a decimal number below 10^18, and then the given character. */
bool log_record_take_number(const char **at, const char *end, char then, uint64_t *number);

#endif
