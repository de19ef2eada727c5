#include "daemon/logs/log.h"

#include "abi/clock.h"
#include "base/array.h"
#include "base/date.h"
#include "daemon/logs/log_folder.h"

#include <stdlib.h>
#include <string.h>

enum {
    LAST_WORDS_LINES = 10,
    LAST_WORDS_LINE_BYTES = 300
};

/* No program can have this name. */
#define OWN_NAME "_meshvisord"

const char *log_speaker(const char *name)
{
    return name + (name[0] == '_');
}

static void log_init(struct log *log, struct logs *logs, const char *name)
{
    *log = (struct log){.logs = logs, .pace = {.rate = logs->limits.rate}};
    snprintf(log->name, sizeof log->name, "%s", name);
    TAILQ_INIT(&log->lines);
    if (logs->files.folder)
        log->newest = log->only_on_disk = logs->only_on_disk;
    sink_init(&log->sink, logs->files.folder ? &logs->files : &logs->console, log->name,
              log_speaker(log->name));
}

static void on_tidier_trouble(struct log_tidier *tidier, const char *message)
{
    log_note(&CONTAINER_OF(tidier, struct logs, tidier)->own, "%s; it will be tried again",
             message);
}

static bool start_files(struct logs *logs, struct ev_loop *loop, const char *folder,
                        struct error *error)
{
    if (!files_make_folder(folder, 0700, error))
        return false;
    if (!log_folder_last_number(folder, &logs->last_number))
        return error_errno(error, "cannot read %s", folder);
    logs->only_on_disk = logs->last_number;
    logs->files = (struct sink_place){
        .folder = folder, .file_bytes = logs->limits.file_bytes, .tidier = &logs->tidier};
    logs->tidier = (struct log_tidier){
        .folder = folder, .keep = (unsigned)logs->limits.keep, .on_trouble = on_tidier_trouble};
    return job_thread_start(&logs->files.thread, loop, error) &&
           job_thread_start(&logs->readers, loop, error) &&
           log_tidier_start(&logs->tidier, loop, error);
}

bool logs_start(struct logs *logs, struct ev_loop *loop, const char *folder,
                struct log_limits limits, struct error *error)
{
    *logs = (struct logs){.limits = limits, .events = calloc(1, sizeof *logs->events)};
    if (!logs->events)
        return error_set(error, "out of memory");
    if (folder && !start_files(logs, loop, folder, error))
        return false;
    log_init(&logs->own, logs, OWN_NAME);
    sink_init(&logs->remarks, &logs->console, OWN_NAME, log_speaker(OWN_NAME));
    return job_thread_start(&logs->console.thread, loop, error);
}

void logs_tick(struct logs *logs)
{
    log_tidier_tick(&logs->tidier);
    sink_retry(&logs->own.sink);
    for (size_t i = 0; i < LOG_MAX_LOGS; i++)
        if (logs->programs[i])
            sink_retry(&logs->programs[i]->sink);
}

bool logs_written(const struct logs *logs)
{
    return logs->files.thread.unfinished == 0 && logs->console.thread.unfinished == 0 &&
           logs->tidier.thread.unfinished == 0;
}

struct log *logs_find(const struct logs *logs, const char *name)
{
    for (size_t i = 0; i < LOG_MAX_LOGS; i++)
        if (logs->programs[i] && strcmp(logs->programs[i]->name, name) == 0)
            return logs->programs[i];
    return NULL;
}

const struct log *logs_find_any(const struct logs *logs, const char *name)
{
    return strcmp(name, OWN_NAME) == 0 ? &logs->own : logs_find(logs, name);
}

static void forget_down_to(struct log *log, size_t bytes)
{
    for (struct log_line *line = TAILQ_FIRST(&log->lines), *next; line && log->bytes > bytes;
         line = next) {
        next = TAILQ_NEXT(line, link);
        TAILQ_REMOVE(&log->lines, line, link);
        log->bytes -= sizeof *line + line->len;
        log->only_on_disk = line->number;
        free(line);
    }
}

/* A new log, or else the one of an unloaded program that has been silent longest. */
static struct log *make_room(struct logs *logs)
{
    struct log *oldest = NULL;

    for (size_t i = 0; i < LOG_MAX_LOGS; i++) {
        struct log *log = logs->programs[i];

        if (!log)
            return logs->programs[i] = malloc(sizeof *log);
        if (!log->in_use && !log->sink.busy && (!oldest || log->newest < oldest->newest))
            oldest = log;
    }
    if (oldest) {
        if (oldest->newest > logs->only_on_disk)
            logs->only_on_disk = oldest->newest;
        forget_down_to(oldest, 0);
        sink_free(&oldest->sink);
    }
    return oldest;
}

struct log *logs_hold(struct logs *logs, const char *name)
{
    struct log *log = logs_find(logs, name);

    if (!log && (log = make_room(logs)))
        log_init(log, logs, name);
    if (log)
        log->in_use = true;
    return log;
}

void log_release(struct log *log)
{
    log->in_use = false;
}

static void remember(struct log *log, const struct log_record *record, uint64_t read_at)
{
    struct log_line *line = malloc(sizeof *line + record->len + 1);

    log->newest = record->number;
    if (!line) {
        forget_down_to(log, 0);
        log->only_on_disk = record->number;
        return;
    }
    *line = (struct log_line){.number = record->number,
                              .time_ms = record->time_ms,
                              .read_at = read_at,
                              .pid = record->pid,
                              .len = record->len};
    memcpy(line->text, record->text, record->len);
    line->text[record->len] = '\0';
    TAILQ_INSERT_TAIL(&log->lines, line, link);
    log->bytes += sizeof *line + record->len;
    forget_down_to(log, LOG_MEMORY_BYTES);
}

void log_output(struct log *log, pid_t pid, uint64_t read_at, const char *bytes, size_t len)
{
    struct logs *logs = log->logs;
    struct log_record record = {++logs->last_number, date_now_ms(), pid, bytes, len};
    char line[LOG_RECORD_BYTES];
    size_t line_len = log_record_format(line, log_speaker(log->name), &record);

    remember(log, &record, read_at);
    if (!logs->limits.is_bare)
        sink_add(&log->sink, record.number, line, line_len);
    else if (pid)
        sink_add(&log->sink, record.number, record.text, record.len + 1);
    if (pid)
        pace_count_line(&log->pace, record.len, read_at);
    else if (logs->files.folder)
        sink_add(&logs->remarks, record.number, line, line_len);
}

void log_note(struct log *log, const char *format, ...)
{
    char text[LOG_LINE_BYTES];

    TEXT_FORMAT_ARGUMENTS(text, format);
    log_output(log, 0, 0, text, strlen(text));
}

const struct log_line *log_after(const struct log *log, uint64_t number)
{
    const struct log_line *line, *oldest = NULL;

    TAILQ_FOREACH_REVERSE (line, &log->lines, log_lines, link) {
        if (line->number <= number)
            break;
        oldest = line;
    }
    return oldest;
}

uint64_t log_last_before(const struct log *log, struct log_span span, uint64_t time)
{
    const struct log_line *line;

    TAILQ_FOREACH_REVERSE (line, &log->lines, log_lines, link) {
        if (line->number <= span.since)
            break;
        if (line->pid == span.pid && line->read_at < time)
            return line->number;
    }
    return span.since;
}

void log_last_words(const struct log *log, struct log_span span, char *out, size_t size)
{
    const struct log_line *line, *last[LAST_WORDS_LINES];
    size_t count = 0, bytes = 0;

    TAILQ_FOREACH_REVERSE (line, &log->lines, log_lines, link) {
        if (line->number <= span.since || count == LAST_WORDS_LINES)
            break;
        if (line->pid != span.pid || line->number > span.until)
            continue;
        bytes += (line->len < LAST_WORDS_LINE_BYTES ? line->len : LAST_WORDS_LINE_BYTES) + 1;
        if (bytes > size)
            break;
        last[count++] = line;
    }

    out[0] = '\0';
    while (count-- > 0) {
        out += text_escape(out, LAST_WORDS_LINE_BYTES + 1, last[count]->text, last[count]->len);
        if (count > 0)
            *out++ = '\n';
    }
}

void log_event(struct log *log, const char *kind, const char *format, ...)
{
    char text[2 * EVENT_MESSAGE_SIZE]; /* so that it is text_escape that cuts, between characters */

    TEXT_FORMAT_ARGUMENTS(text, format);
    events_add(log->logs->events, log->name, kind, 0, text);
}
