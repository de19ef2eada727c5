#include "daemon/logs/sink.h"

#include "base/array.h"
#include "base/date.h"
#include "daemon/logs/log_folder.h"
#include "daemon/logs/log_plain.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum {
    UNHURRIED_BYTES = SINK_BACKLOG_BYTES / 8
};

static struct sink_span join(struct sink_span older, struct sink_span newer)
{
    if (older.count == 0 || newer.count == 0)
        return older.count > 0 ? older : newer;
    return (struct sink_span){older.first, newer.last, older.count + newer.count};
}

/* Opened for each batch: it holds no descriptor, and copes with a file that was moved away. */
static int open_file(struct sink *sink)
{
    struct log_file file = log_folder_current(sink->name);
    char room[PATH_MAX];
    const char *path = log_folder_path(room, sink->place->folder, &file);

    if (!sink->mended)
        sink->mended = log_plain_mend(path);
    return open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0600);
}

/* An empty file takes one line, however long. */
static size_t what_fits(const struct sink *sink, int fd, const char *lines, size_t len)
{
    off_t end = lseek(fd, 0, SEEK_END);
    uint64_t size = end > 0 ? (uint64_t)end : 0, limit = sink->place->file_bytes;

    if (size + len <= limit)
        return len;
    size_t whole = size < limit ? log_record_whole_lines(lines, (size_t)(limit - size)) : 0;
    return whole > 0 || size > 0 ? whole : (size_t)((char *)rawmemchr(lines, '\n') - lines) + 1;
}

/* Like the next two, it returns the bytes of whole lines that were written. */
static size_t append(struct sink *sink, int fd, const char *lines, size_t len)
{
    size_t written = files_write_all(fd, lines, len);
    size_t whole = log_record_whole_lines(lines, written);

    /* Half a line would run into the next one. */
    if (whole < written && ftruncate(fd, lseek(fd, 0, SEEK_END) - (off_t)(written - whole)) < 0)
        sink->mended = false;
    return whole;
}

static size_t write_to_files(struct sink *sink, const char *lines, size_t len)
{
    size_t done = 0;

    for (int fd; done < len && (fd = open_file(sink)) >= 0;) {
        size_t fitting = what_fits(sink, fd, lines + done, len - done);
        size_t written = append(sink, fd, lines + done, fitting);

        close(fd);
        done += written;
        if (written < fitting || done == len || !log_folder_rotate(sink->place->folder, sink->name))
            break;
        sink->rotated = true;
    }
    return done;
}

static size_t write_lines(struct sink *sink, const char *lines, size_t len)
{
    if (sink->place->folder)
        return write_to_files(sink, lines, len);
    return log_record_whole_lines(lines, files_write_all(STDERR_FILENO, lines, len));
}

static bool report_gap(struct sink *sink)
{
    char line[LOG_RECORD_BYTES], text[100];
    struct log_record record = {
        .number = sink->gap_to_report.first, .time_ms = date_now_ms(), .text = text};

    record.len = (size_t)snprintf(text, sizeof text,
                                  "dropped %" PRIu64 " lines here, which the log could not take",
                                  sink->gap_to_report.count);
    size_t len = log_record_format(line, sink->speaker, &record);
    return write_lines(sink, line, len) == len;
}

static struct sink_span unwritten(const struct sink *sink, size_t written)
{
    struct sink_span span = {0};
    struct log_record record = {0};

    if (written == sink->batch.len)
        return span;
    log_record_parse(&(const char *){sink->batch.data + written},
                     sink->batch.data + sink->batch.len, &record);
    span.first = record.number;
    span.last = sink->writing.last;
    for (size_t i = written; i < sink->batch.len; i++)
        span.count += sink->batch.data[i] == '\n';
    return span;
}

static void write_batch(struct job *job)
{
    struct sink *sink = CONTAINER_OF(job, struct sink, job);

    sink->rotated = false;
    sink->reported = sink->gap_to_report.count == 0 || report_gap(sink);
    sink->lost =
        unwritten(sink, sink->reported ? write_lines(sink, sink->batch.data, sink->batch.len) : 0);
    buffer_free(&sink->batch);
}

static void start_batch(struct sink *sink)
{
    sink->batch = sink->backlog;
    sink->backlog = (struct buffer){.limit = SINK_BACKLOG_BYTES};
    sink->writing = sink->waiting;
    sink->gap_to_report = sink->gap_before;
    sink->gap_before = sink->gap_after;
    sink->waiting = sink->gap_after = (struct sink_span){0};
    sink->busy = true;
    /*
     * The thread is woken late, so that a crash's line takes no CPU from the restart. And in a
     * flood, waking it for every few lines would cost more than writing them.
     */
    (sink->batch.len < UNHURRIED_BYTES ? job_thread_add_unhurried
                                       : job_thread_add)(&sink->place->thread, &sink->job);
}

static bool has_gap(const struct sink *sink)
{
    return sink->gap_before.count + sink->gap_after.count > 0;
}

static void on_batch_written(struct job *job)
{
    struct sink *sink = CONTAINER_OF(job, struct sink, job);
    struct sink_span missing = sink->reported ? sink->lost : join(sink->gap_to_report, sink->lost);

    sink->busy = false;
    sink->dropped += sink->lost.count;
    sink->gap_before = join(missing, sink->gap_before);
    if (sink->rotated)
        log_tidier_wake(sink->place->tidier);
    /* After a failure, a gap alone is no reason to try again at once: that would be a busy loop. */
    if (sink->backlog.len > 0 || (missing.count == 0 && has_gap(sink)))
        start_batch(sink);
}

void sink_init(struct sink *sink, struct sink_place *place, const char *name, const char *speaker)
{
    *sink = (struct sink){
        .place = place,
        .name = name,
        .speaker = speaker,
        .backlog = {.limit = SINK_BACKLOG_BYTES},
        .job = {.work = write_batch, .done = on_batch_written},
    };
}

void sink_add(struct sink *sink, uint64_t number, const char *line, size_t len)
{
    struct sink_span span = {number, number, 1};

    /* After a drop, the rest go too until the next batch, so that there is only one gap. */
    if (sink->gap_after.count == 0 && buffer_append(&sink->backlog, line, len)) {
        sink->waiting = join(sink->waiting, span);
    } else {
        sink->gap_after = join(sink->gap_after, span);
        sink->dropped++;
    }
    if (!sink->busy)
        start_batch(sink);
}

void sink_retry(struct sink *sink)
{
    if (sink->place->folder && !sink->busy && has_gap(sink))
        start_batch(sink);
}

uint64_t sink_settled(const struct sink *sink)
{
    struct sink_span open =
        join(join(sink->writing, sink->gap_before), join(sink->waiting, sink->gap_after));

    return sink->busy && open.count > 0 ? open.first - 1 : UINT64_MAX;
}

struct sink_span sink_unreported(const struct sink *sink)
{
    return sink->busy ? sink->gap_to_report : join(sink->gap_before, sink->gap_after);
}

void sink_free(struct sink *sink)
{
    buffer_free(&sink->backlog);
}
