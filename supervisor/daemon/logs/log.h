/*
 * Logs: one for each program, and one for the supervisor. `struct logs` owns them all.
 *
 * A log keeps its latest lines in memory, for crashes and for readers who keep up, and passes every
 * line to a sink. It outlives its program, until its place is needed. All text in it is escaped.
 *
 * Line numbers rise through all logs and runs (log_record.h), and files are named for them
 * (log_folder.h). So the folder's listing is the only state, and a reader is only a number. Older
 * lines come from log_page.h. pace.h slows a program that prints too fast.
 */
#ifndef LOGS_LOG_H
#define LOGS_LOG_H

#include "daemon/logs/events.h"
#include "daemon/logs/log_record.h"
#include "daemon/logs/pace.h"
#include "daemon/logs/sink.h"

#include <mesh/abi/base.h>

enum {
    LOG_MEMORY_BYTES = 512 * 1024,
    LOG_MAX_LOGS = 2 * MESH_PROG_SLOTS,
};

struct log_limits {
    uint64_t file_bytes; /* at which a file is rotated */
    uint64_t keep;       /* rotated files of each log */
    uint64_t rate;       /* see pace.h */
    bool is_bare;        /* standard error gets what workers print, and no more */
};

#define LOG_DEFAULT_LIMITS                                                                         \
    ((struct log_limits){.file_bytes = 16 << 20, .keep = 8, .rate = 16 << 20})

struct log_line {
    TAILQ_ENTRY(log_line) link;
    uint64_t number; /* see log_record.h */
    uint64_t time_ms;
    uint64_t read_at; /* by the monotonic clock */
    pid_t pid;        /* 0 for what the supervisor says */
    size_t len;
    char text[];
};

struct log {
    struct logs *logs;
    char name[MESH_NAME_BYTES];
    bool in_use;
    TAILQ_HEAD(log_lines, log_line) lines;
    size_t bytes;
    uint64_t newest;       /* the number of its last line */
    uint64_t only_on_disk; /* every line above this number is in `lines` */
    struct pace pace;
    struct sink sink;
};

struct logs {
    struct log_limits limits;
    struct sink_place files, console; /* without a folder, everything goes to the console */
    struct sink remarks;              /* with one, only the supervisor's lines do */
    struct log_tidier tidier;
    struct job_thread readers;
    struct log own;
    struct log *programs[LOG_MAX_LOGS];
    uint64_t last_number;
    uint64_t only_on_disk; /* every line above this number is of a log that is here */
    struct events *events;
};

bool logs_start(struct logs *logs, struct ev_loop *loop, const char *folder,
                struct log_limits limits, struct error *error);

/* Call it about once a second. */
void logs_tick(struct logs *logs);

bool logs_written(const struct logs *logs);

struct log *logs_find(const struct logs *logs, const char *name);

/* The same, but it finds the supervisor's own too. */
const struct log *logs_find_any(const struct logs *logs, const char *name);

/* The name that stands before the text in a log's lines. */
const char *log_speaker(const char *name);

/* Finds or makes a program's log, and keeps it until log_release. NULL if there is no room. */
struct log *logs_hold(struct logs *logs, const char *name);
void log_release(struct log *log);

/* A line that a worker printed. Follow it with pace_hold_back. */
void log_output(struct log *log, pid_t pid, uint64_t read_at, const char *bytes, size_t len);

/* A line from the supervisor. It goes to standard error too. */
void log_note(struct log *log, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A change in a program, for `meshadm events`. `kind` is a constant word. It adds no line. */
void log_event(struct log *log, const char *kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The oldest line that is numbered above `number`, or NULL. */
const struct log_line *log_after(const struct log *log, uint64_t number);

/* The lines of one process that are numbered above `since` and up to `until`. */
struct log_span {
    pid_t pid;
    uint64_t since, until;
};

/* The number of the last line that it printed and we read before that time, or `since`. */
uint64_t log_last_before(const struct log *log, struct log_span span, uint64_t time);

/* The last of them, joined by newlines. */
void log_last_words(const struct log *log, struct log_span span, char *out, size_t size);

#endif
