/*
 * Reads a page of lines that have left memory: by binary search in a plain file, or from one chunk
 * of a compressed one. It may block. A reader keeps only a line number, so rotation is harmless.
 */
#ifndef LOGS_LOG_PAGE_H
#define LOGS_LOG_PAGE_H

#include "base/buffer.h"
#include "base/error.h"
#include "daemon/logs/log_record.h"

#define LOG_PAGE_PRUNED "some lines are missing here: they were pruned before they could be read"

/* Start from zero, but for the first two. */
struct log_page {
    uint64_t cursor, until; /* it wants the lines above the one, up to the other */
    struct buffer records;  /* of struct log_record, whose texts end in NUL */
    char *chunk;
    struct error notice; /* empty, or what is missing just before these lines */
};

/* Always moves the cursor on, unless it runs out of memory and returns false. */
bool log_page_read(struct log_page *page, const char *folder, const char *name);

void log_page_free(struct log_page *page);

#endif
