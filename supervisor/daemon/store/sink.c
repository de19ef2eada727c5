#include "daemon/store/sink.h"

#include "base/array.h"
#include "base/date.h"
#include "base/files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    UNHURRIED_BYTES = 512
};

/* Opened for each batch: it holds no descriptor, and copes with a file that was moved away. */
static int open_file(const struct sink *sink)
{
    char path[PATH_MAX], older[PATH_MAX + 2];
    struct stat status;

    snprintf(path, sizeof path, "%s/%s.log", sink->folder, sink->name);
    snprintf(older, sizeof older, "%s.1", path);
    if (stat(path, &status) == 0 && status.st_size >= SINK_FILE_BYTES)
        rename(path, older);
    return open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0600);
}

/* Returns the bytes of whole lines that were written. */
static size_t write_lines(const struct sink *sink, int fd, const char *lines, size_t len)
{
    size_t written = fd >= 0 ? files_write_all(fd, lines, len) : 0;
    size_t whole = written;

    while (whole > 0 && lines[whole - 1] != '\n')
        whole--;
    /* Half a line would run into the next one. */
    if (whole < written && sink->folder &&
        ftruncate(fd, lseek(fd, 0, SEEK_END) - (off_t)(written - whole)) < 0)
        return written;
    return whole;
}

static bool report_gap(const struct sink *sink, int fd)
{
    char line[200], date[DATE_SIZE];
    int len = snprintf(line, sizeof line,
                       "%s %s: dropped %" PRIu64 " lines here, which the log could not take\n",
                       date_format(date, date_now_ms()), sink->name, sink->gap_to_report);

    return write_lines(sink, fd, line, (size_t)len) == (size_t)len;
}

static void write_batch(struct job *job)
{
    struct sink *sink = CONTAINER_OF(job, struct sink, job);
    int fd = sink->folder ? open_file(sink) : STDERR_FILENO;
    size_t written = 0;

    if (sink->gap_to_report == 0 || report_gap(sink, fd)) {
        sink->gap_to_report = 0;
        written = write_lines(sink, fd, sink->batch.data, sink->batch.len);
    }
    sink->lost = 0;
    for (size_t i = written; i < sink->batch.len; i++)
        sink->lost += sink->batch.data[i] == '\n';
    if (sink->folder && fd >= 0)
        close(fd);
    buffer_free(&sink->batch);
}

static void start_batch(struct sink *sink)
{
    sink->batch = sink->backlog;
    sink->backlog = (struct buffer){.limit = SINK_BACKLOG_BYTES};
    sink->gap_to_report = sink->gap_before;
    sink->gap_before = sink->gap_after;
    sink->gap_after = 0;
    sink->busy = true;
    /* The line about a crash should not take a CPU from the restart. */
    (sink->batch.len < UNHURRIED_BYTES ? lane_add_unhurried : lane_add)(sink->lane, &sink->job);
}

static void on_batch_written(struct job *job)
{
    struct sink *sink = CONTAINER_OF(job, struct sink, job);
    uint64_t unwritten = sink->gap_to_report + sink->lost;

    sink->busy = false;
    sink->dropped += sink->lost;
    sink->gap_before += unwritten;
    /* After a failure, a gap alone is no reason to try again at once: that would be a busy loop. */
    if (sink->backlog.len > 0 || (unwritten == 0 && sink->gap_before + sink->gap_after > 0))
        start_batch(sink);
}

void sink_init(struct sink *sink, struct lane *lane, const char *folder, const char *name)
{
    *sink = (struct sink){
        .lane = lane,
        .folder = folder,
        .name = name,
        .backlog = {.limit = SINK_BACKLOG_BYTES},
        .job = {.work = write_batch, .done = on_batch_written},
    };
}

void sink_add(struct sink *sink, const char *line, size_t len)
{
    /* Once one is dropped, so are the rest until the next batch, which keeps the gap in one place.
     */
    if (sink->gap_after > 0 || !buffer_append(&sink->backlog, line, len)) {
        sink->gap_after++;
        sink->dropped++;
    }
    if (!sink->busy)
        start_batch(sink);
}

void sink_retry(struct sink *sink)
{
    if (sink->folder && !sink->busy && sink->gap_before + sink->gap_after > 0)
        start_batch(sink);
}

void sink_free(struct sink *sink)
{
    buffer_free(&sink->backlog);
}
