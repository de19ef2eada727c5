#include "daemon/crash/request_copy.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEEPING(how) MESHPB__CRASH_KEEPING__##how

enum {
    MOST_ON_LOOP = 1024 * 1024
};

/* Bytes in memory are a relayed call's. They fit in a view, and may soon be freed. */
static bool is_large(struct request_source source)
{
    return !source.bytes && source.len > MOST_ON_LOOP;
}

/* From malloc, or NULL. Not by way of a mapping, where reading a hole would fill it. */
static uint8_t *read_source(struct request_source source)
{
    uint8_t *bytes = malloc(source.len);

    if (!bytes)
        return NULL;
    if (source.bytes)
        return memcpy(bytes, source.bytes, source.len);
    if (pread(source.fd, bytes, source.len, (off_t)source.off) == (ssize_t)source.len)
        return bytes;
    free(bytes);
    return NULL;
}

static void read_ahead(struct job *job)
{
    struct request_copy *copy = CONTAINER_OF(job, struct request_copy, job);

    copy->bytes = read_source(copy->source);
}

static void on_read(struct job *job)
{
    struct request_copy *copy = CONTAINER_OF(job, struct request_copy, job);

    copy->is_under_way = false;
    copy->done(copy);
}

/* Most supervisors never need it. */
static bool start_thread(struct reports *reports)
{
    struct error unused;

    if (!reports->can_copy)
        reports->can_copy = job_thread_start(&reports->copy_thread, reports->thread.loop, &unused);
    return reports->can_copy;
}

bool request_copy_ahead(struct request_copy *copy, struct reports *reports,
                        struct request_source source, void (*done)(struct request_copy *copy))
{
    if (!is_large(source) || source.len > REPORTS_MAX_REQUEST || reports->archive.budget == 0 ||
        reports->large_bytes + source.len > REPORTS_LARGE_BYTES || !start_thread(reports))
        return false;
    *copy = (struct request_copy){.job = {.work = read_ahead, .done = on_read},
                                  .reports = reports,
                                  .source = source,
                                  .done = done,
                                  .is_under_way = true};
    reports->large_bytes += source.len;
    job_thread_add(&reports->copy_thread, &copy->job);
    return true;
}

static uint8_t *hand_over(struct request_copy *copy, struct draft *report,
                          struct request_source source)
{
    uint8_t *bytes = copy->bytes;

    if (!bytes || copy->source.fd != source.fd || copy->source.off != source.off ||
        copy->source.len != source.len)
        return NULL;
    report->large_bytes = source.len;
    *copy = (struct request_copy){0};
    return bytes;
}

Meshpb__CrashKeeping request_copy_keep(struct request_copy *copy, struct draft *report,
                                       struct request_source source)
{
    if (source.len == 0)
        return KEEPING(KEPT);
    if (source.len > REPORTS_MAX_REQUEST)
        return KEEPING(OVER_LIMIT);
    uint8_t *bytes = is_large(source) ? hand_over(copy, report, source) : read_source(source);
    if (!bytes)
        return KEEPING(LOST);
    if (!is_large(source))
        reports_weigh(report, source.len);
    report->data.request = (ProtobufCBinaryData){source.len, bytes};
    return KEEPING(KEPT);
}

void request_copy_free(struct request_copy *copy)
{
    if (copy->reports)
        copy->reports->large_bytes -= copy->source.len;
    free(copy->bytes);
    *copy = (struct request_copy){0};
}
