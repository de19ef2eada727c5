#include "daemon/logs/log_page.h"

#include "daemon/logs/log_folder.h"
#include "daemon/logs/log_packed.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_RECORDS = 2048
};

struct reading {
    struct log_page *page;
    struct log_file file;
    const char *path;
    int fd;
    bool after_damage; /* since the last record */
};

static void skip_to(struct log_page *page, uint64_t number)
{
    page->cursor = number < page->until ? number : page->until;
}

static void report_damage(struct reading *reading)
{
    error_set(&reading->page->notice, "some lines are missing here: %s is damaged or cut short",
              reading->path);
}

/* Returns whether the page is finished. */
static bool take_records(struct reading *reading, size_t len)
{
    struct log_page *page = reading->page;

    for (const char *at = page->chunk, *end = at + len; at < end;) {
        struct log_record record;

        if (!log_record_parse(&at, end, &record)) {
            if (page->records.len > 0) /* the next page will start with the notice */
                return true;
            reading->after_damage = true;
            continue;
        }
        if (record.number > page->until) {
            page->cursor = page->until;
            return true;
        }
        if (record.number > page->cursor) {
            if (!buffer_append(&page->records, &record, sizeof record))
                return true;
            if (reading->after_damage)
                report_damage(reading);
            page->chunk[at - 1 - page->chunk] = '\0';
            page->cursor = record.number;
        }
        reading->after_damage = false;
    }
    return page->records.len > 0;
}

static bool read_plain(struct reading *reading)
{
    struct log_page *page = reading->page;
    ssize_t n;

    for (off_t offset = log_plain_seek(reading->fd, page->cursor);
         (n = log_plain_read(reading->fd, offset, page->chunk)) > 0; offset += n)
        if (take_records(reading, (size_t)n))
            return true;
    if (n < 0 || reading->file.kind != LOG_FILE_CURRENT)
        return false;
    page->cursor = page->until;
    return true;
}

static bool read_packed(struct reading *reading)
{
    struct log_page *page = reading->page;

    for (struct log_label label = {0}; log_packed_label(reading->fd, label.end, &label);) {
        if (label.last <= page->cursor)
            continue;

        ssize_t n = log_packed_read(reading->fd, &label, page->chunk);
        if (n < 0 || !take_records(reading, (size_t)n)) {
            report_damage(reading);
            skip_to(page, label.last);
        }
        return true;
    }
    return false;
}

bool log_page_read(struct log_page *page, const char *folder, const char *name)
{
    struct reading reading = {.page = page};
    char path[PATH_MAX];

    page->records = (struct buffer){.limit = MOST_RECORDS * sizeof(struct log_record)};
    page->chunk = malloc(LOG_CHUNK_BYTES);
    if (!page->chunk || !buffer_reserve(&page->records, page->records.limit))
        return false;

    reading.fd = log_folder_open_after(folder, name, page->cursor, &reading.file);
    reading.path = log_folder_path(path, folder, &reading.file);
    if (reading.fd < 0) {
        if (errno != ENOENT)
            error_errno(&page->notice, "some lines are missing here: cannot read %s", reading.path);
        skip_to(page, reading.file.last);
        return true;
    }
    /* A reader that starts at the beginning has missed nothing by pruning. */
    if (page->cursor > 0 && page->cursor < reading.file.after) {
        error_set(&page->notice, LOG_PAGE_PRUNED);
        skip_to(page, reading.file.after);
    } else if (!(reading.file.kind == LOG_FILE_PACKED ? read_packed : read_plain)(&reading)) {
        report_damage(&reading);
        skip_to(page, reading.file.last);
    }
    close(reading.fd);
    return true;
}

void log_page_free(struct log_page *page)
{
    buffer_free(&page->records);
    free(page->chunk);
}
