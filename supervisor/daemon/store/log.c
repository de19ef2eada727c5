#include "daemon/store/log.h"

#include "base/date.h"
#include "base/files.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LAST_WORDS_LINES = 10,
    LAST_WORDS_LINE_BYTES = 300
};

static void log_init(struct log *log, struct logs *logs, const char *name, const char *folder)
{
    *log = (struct log){.logs = logs};
    snprintf(log->name, sizeof log->name, "%s", name);
    TAILQ_INIT(&log->lines);
    sink_init(&log->sink, folder ? &logs->files : &logs->console, folder, log->name);
}

bool logs_start(struct logs *logs, struct ev_loop *loop, const char *folder, struct error *error)
{
    *logs = (struct logs){.folder = folder};
    log_init(&logs->own, logs, "meshvisord", NULL);
    if (folder &&
        !(files_make_folder(folder, 0700, error) && lane_start(&logs->files, loop, error)))
        return false;
    return lane_start(&logs->console, loop, error);
}

void logs_tick(struct logs *logs)
{
    for (size_t i = 0; i < LOG_MAX_LOGS; i++)
        if (logs->programs[i])
            sink_retry(&logs->programs[i]->sink);
}

bool logs_written(const struct logs *logs)
{
    return logs->files.unfinished == 0 && logs->console.unfinished == 0;
}

struct log *logs_find(const struct logs *logs, const char *name)
{
    for (size_t i = 0; i < LOG_MAX_LOGS; i++)
        if (logs->programs[i] && strcmp(logs->programs[i]->name, name) == 0)
            return logs->programs[i];
    return NULL;
}

static void forget_down_to(struct log *log, size_t bytes)
{
    for (struct log_line *line = TAILQ_FIRST(&log->lines), *next; line && log->bytes > bytes;
         line = next) {
        next = TAILQ_NEXT(line, link);
        TAILQ_REMOVE(&log->lines, line, link);
        log->bytes -= sizeof *line + line->len;
        free(line);
    }
}

static uint64_t last_number(const struct log *log)
{
    return TAILQ_EMPTY(&log->lines) ? 0 : TAILQ_LAST(&log->lines, log_lines)->number;
}

/* A new log, or else the one of an unloaded program that has been silent longest. */
static struct log *make_room(struct logs *logs)
{
    struct log *oldest = NULL;

    for (size_t i = 0; i < LOG_MAX_LOGS; i++) {
        struct log *log = logs->programs[i];

        if (!log)
            return logs->programs[i] = malloc(sizeof *log);
        if (!log->in_use && !log->sink.busy && (!oldest || last_number(log) < last_number(oldest)))
            oldest = log;
    }
    if (oldest) {
        forget_down_to(oldest, 0);
        sink_free(&oldest->sink);
    }
    return oldest;
}

struct log *logs_hold(struct logs *logs, const char *name)
{
    struct log *log = logs_find(logs, name);

    if (!log && (log = make_room(logs)))
        log_init(log, logs, name, logs->folder);
    if (log)
        log->in_use = true;
    return log;
}

void log_release(struct log *log)
{
    log->in_use = false;
}

static void remember(struct log *log, uint64_t time_ms, pid_t pid, const char *text, size_t len)
{
    struct log_line *line = malloc(sizeof *line + len + 1);

    if (!line)
        return;
    *line = (struct log_line){
        .number = ++log->logs->last_number, .time_ms = time_ms, .pid = pid, .len = len};
    memcpy(line->text, text, len);
    line->text[len] = '\0';
    TAILQ_INSERT_TAIL(&log->lines, line, link);
    log->bytes += sizeof *line + len;
    forget_down_to(log, LOG_MEMORY_BYTES);
}

void log_output(struct log *log, pid_t pid, const char *bytes, size_t len)
{
    char line[128 + TEXT_ESCAPED_SIZE(LOG_LINE_BYTES)], date[DATE_SIZE];
    uint64_t now = date_now_ms();

    /* A worker's lines always carry its pid, so they cannot pass for the supervisor's. */
    date_format(date, now);
    size_t start = (size_t)(pid ? snprintf(line, sizeof line, "%s %s[%d]: ", date, log->name, pid)
                                : snprintf(line, sizeof line, "%s %s: ", date, log->name));
    size_t end = start + text_escape(line + start, sizeof line - start, bytes, len);

    remember(log, now, pid, line + start, end - start);
    line[end++] = '\n';
    sink_add(&log->sink, line, end);
    if (!pid && log->sink.folder)
        sink_add(&log->logs->own.sink, line, end);
}

void log_note(struct log *log, const char *format, ...)
{
    char text[LOG_LINE_BYTES];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    log_output(log, 0, text, strlen(text));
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

void log_last_words(const struct log *log, pid_t pid, uint64_t since, char *out, size_t size)
{
    const struct log_line *line, *last[LAST_WORDS_LINES];
    size_t count = 0, bytes = 0;

    TAILQ_FOREACH_REVERSE (line, &log->lines, log_lines, link) {
        if (line->number <= since || count == LAST_WORDS_LINES)
            break;
        if (line->pid != pid)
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
