/*
 * The loop's side of crash reports: it gives out ids, and owns the archive's thread and its queue.
 * Writes and look-ups share that one bounded queue, so a look-up finds every earlier crash.
 */
#ifndef CRASH_REPORTS_H
#define CRASH_REPORTS_H

#include "base/cleanup.h"
#include "daemon/crash/archive.h"
#include "daemon/crash/crash.h"
#include "daemon/crash/crash_ids.h"
#include "daemon/logs/log.h"

#include <mesh/abi/trace.h>

enum {
    REPORTS_DEFAULT_BUDGET_MB = 1024, /* so that the largest request pushes few others out */
    REPORTS_MAX_REQUEST = 256 * 1024 * 1024,

    /* Of unwritten reports. A crash of a new kind is accepted up to twice these. */
    REPORTS_BACKLOG = 64,
    REPORTS_BACKLOG_BYTES = 32 * 1024 * 1024,

    REPORTS_RECENT_KINDS = 16,

    /* Large requests have their own limit, since one of them would fill the backlog. */
    REPORTS_LARGE_BYTES = 2 * REPORTS_MAX_REQUEST,
};

/* A place in the queue. */
struct reports_entry {
    struct job job;
    struct reports *reports;
    bool is_ready; /* until then it holds up those behind it */
    STAILQ_ENTRY(reports_entry) link;
};

struct reports {
    struct job_thread thread, *image_thread;
    struct job_thread copy_thread; /* for request_copy.h; started if `can_copy` */
    bool can_copy;
    struct log *log;
    STAILQ_HEAD(, reports_entry) queue;
    uint64_t last_id; /* the background thread reads it */
    size_t backlog, backlog_bytes, large_bytes, lookups;
    uint64_t recent_kinds[REPORTS_RECENT_KINDS], kinds_seen;
    uint64_t dropped;
    bool is_dropping;
    struct job opening, reserving, closing;
    struct cleanup tidying;
    bool is_reserving, is_closing, is_tidying;

    /* The background thread's. */
    struct archive archive;
    struct crash_ids ids;
};

/* A report that is not written yet. It owns all that it points to. */
struct draft {
    struct reports_entry entry;
    struct image *image;
    struct crash crash;
    Meshpb__CrashReport facts;
    Meshpb__CrashInput input;
    Meshpb__Caller caller;
    char input_sha256[65];
    bool withholds; /* the input, once that has been hashed */
    struct backtrace_message backtrace;
    Meshpb__CrashData data; /* the request is from malloc, and the view from mmap */
    uint8_t trace[MESH_TRACE_PER_PROG * MESH_TRACE_BYTES];
    size_t bytes, large_bytes; /* of memory, for the backlog */

    bool is_stored, left_files;
    struct error error;
};

/*
 * It keeps the string. Images are released on `image_thread`. A budget of 0 stores nothing, and
 * then the folder may be NULL.
 */
bool reports_start(struct reports *reports, const char *folder, uint64_t budget,
                   struct job_thread *image_thread, struct log *log, struct error *error);

uint64_t reports_next_id(struct reports *reports);

/* Queues a report, to be filled in and then submitted. NULL if it is dropped. */
struct draft *reports_begin(struct reports *reports, const struct crash *crash,
                            struct image *image);

/* Counts memory that a report holds, or soon will. */
void reports_weigh(struct draft *report, size_t bytes);

void reports_submit(struct draft *report);

/* Runs the entry's job once every earlier report is written. The job may read the archive. */
void reports_look(struct reports *reports, struct reports_entry *entry);

/* For a shutdown, once nothing can crash any more. Call it until it is true. */
bool reports_finish(struct reports *reports);

#endif
