#include "daemon/crash/reports.h"

#include "abi/atomics.h"
#include "base/array.h"
#include "base/files.h"

#include <inttypes.h>
#include <sha2.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    IDS_BETWEEN_RESERVATIONS = CRASH_IDS_AHEAD / 10
};

static void open_archive(struct job *job)
{
    archive_open(&CONTAINER_OF(job, struct reports, opening)->archive);
}

static void do_nothing(struct job *job)
{
    (void)job;
}

/* A failure is not reported, since the next report tries again, and meets the same trouble. */
static void keep_ids_ahead(struct reports *reports)
{
    uint64_t wanted = LOAD_RELAXED(&reports->last_id) + CRASH_IDS_AHEAD;
    struct error unused;

    if (wanted >= reports->ids.reserved + IDS_BETWEEN_RESERVATIONS)
        crash_ids_reserve(&reports->ids, wanted, &unused);
}

static void reserve_ids(struct job *job)
{
    keep_ids_ahead(CONTAINER_OF(job, struct reports, reserving));
}

static void on_reserved(struct job *job)
{
    CONTAINER_OF(job, struct reports, reserving)->is_reserving = false;
}

static bool tidy_archive(struct cleanup *cleanup)
{
    return archive_tidy(&CONTAINER_OF(cleanup, struct reports, tidying)->archive);
}

static void on_tidied(struct cleanup *cleanup)
{
    CONTAINER_OF(cleanup, struct reports, tidying)->is_tidying = false;
}

/* So that the next run goes on from the last id, and not from the last that was reserved. */
static void give_back_ids(struct job *job)
{
    struct reports *reports = CONTAINER_OF(job, struct reports, closing);
    struct error unused;

    crash_ids_reserve(&reports->ids, LOAD_RELAXED(&reports->last_id), &unused);
}

bool reports_start(struct reports *reports, const char *folder, uint64_t budget,
                   struct job_thread *image_thread, struct log *log, struct error *error)
{
    *reports = (struct reports){.image_thread = image_thread,
                                .log = log,
                                .opening = {.work = open_archive, .done = do_nothing},
                                .reserving = {.work = reserve_ids, .done = on_reserved},
                                .closing = {.work = give_back_ids, .done = do_nothing},
                                .tidying = {.attempt = tidy_archive, .end = on_tidied},
                                .archive = {.folder = folder, .budget = budget}};
    STAILQ_INIT(&reports->queue);
    if ((folder && !files_make_folder(folder, 0700, error)) ||
        !job_thread_start(&reports->thread, image_thread->loop, error))
        return false;
    if (!folder)
        return true;
    reports->last_id = crash_ids_open(&reports->ids, folder);
    keep_ids_ahead(reports);
    job_thread_add(&reports->thread, &reports->opening);
    return true;
}

uint64_t reports_next_id(struct reports *reports)
{
    uint64_t id = reports->last_id + 1;

    STORE_RELAXED(&reports->last_id, id);
    if (id % IDS_BETWEEN_RESERVATIONS == 0 && !reports->is_reserving && reports->archive.folder) {
        reports->is_reserving = true;
        job_thread_add_unhurried(&reports->thread, &reports->reserving);
    }
    return id;
}

/* Unhurried, so that writing does not take a CPU from the worker that is being restarted. */
static void start_ready_entries(struct reports *reports)
{
    for (struct reports_entry *entry; (entry = STAILQ_FIRST(&reports->queue)) && entry->is_ready;) {
        STAILQ_REMOVE_HEAD(&reports->queue, link);
        job_thread_add_unhurried(&reports->thread, &entry->job);
    }
}

/* Only the first drop is logged until the backlog is written, to spare the log in a crash loop. */
static void drop(struct reports *reports, uint64_t id, const char *why)
{
    if (!reports->is_dropping)
        log_note(reports->log,
                 "crash %" PRIu64 " has no report: %s; meshadm crashes counts any more", id, why);
    reports->is_dropping = true;
    reports->dropped++;
}

static void hash_input(struct draft *report)
{
    const ProtobufCBinaryData *request = &report->data.request;

    if (report->facts.input_keeping == MESHPB__CRASH_KEEPING__KEPT &&
        report->input.kind == MESHPB__CRASH_INPUT__KIND__REQUEST)
        report->facts.input_sha256 = SHA256Data(request->data ? request->data : (const uint8_t *)"",
                                                request->len, report->input_sha256);
}

static void withhold_input(struct draft *report)
{
    free(report->data.request.data);
    report->data.request = (ProtobufCBinaryData){0};
    report->facts.input = NULL;
    report->facts.input_keeping = MESHPB__CRASH_KEEPING__WITHHELD;
}

static void write_report(struct job *job)
{
    struct draft *report = CONTAINER_OF(job, struct draft, entry.job);
    struct reports *reports = report->entry.reports;

    keep_ids_ahead(reports);
    hash_input(report);
    if (report->withholds)
        withhold_input(report);
    report->is_stored = archive_add(&reports->archive, &report->facts, &report->data, report->image,
                                    &report->error);
    report->left_files = reports->archive.is_untidy;
    free(report->data.request.data);
    if (report->data.view.data)
        munmap(report->data.view.data, report->facts.view_bytes);
}

static void on_written(struct job *job)
{
    struct draft *report = CONTAINER_OF(job, struct draft, entry.job);
    struct reports *reports = report->entry.reports;

    reports->backlog--;
    reports->backlog_bytes -= report->bytes;
    reports->large_bytes -= report->large_bytes;
    if (!report->is_stored)
        drop(reports, report->crash.id, report->error.text);
    else if (reports->backlog == 0)
        reports->is_dropping = false;
    if (report->left_files && !reports->is_tidying) {
        reports->is_tidying = true;
        cleanup_start(&reports->tidying, &reports->thread);
    }
    image_release(report->image, reports->image_thread);
    free(report);
}

static void fill_facts(struct draft *report)
{
    crash_fill_report(&report->crash, &report->facts, &report->backtrace);
    report->facts.name = report->image->folder.manifest.name;
    report->facts.identity = report->image->identity.number;
    report->facts.source = report->image->identity.source;
    report->facts.image_hash = report->image->hash;
}

static bool is_of_new_kind(struct reports *reports, const struct crash *crash,
                           const struct image *image)
{
    uint64_t kind = crash_kind(crash) ^ image->hash;

    for (size_t i = 0; i < REPORTS_RECENT_KINDS; i++)
        if (reports->recent_kinds[i] == kind)
            return false;
    reports->recent_kinds[reports->kinds_seen++ % REPORTS_RECENT_KINDS] = kind;
    return true;
}

struct draft *reports_begin(struct reports *reports, const struct crash *crash, struct image *image)
{
    size_t share = is_of_new_kind(reports, crash, image) ? 2 : 1;
    bool has_room = reports->backlog < share * REPORTS_BACKLOG &&
                    reports->backlog_bytes < share * REPORTS_BACKLOG_BYTES;

    if (reports->archive.budget == 0)
        return NULL;
    struct draft *report = has_room ? malloc(sizeof *report) : NULL;
    if (!report) {
        drop(reports, crash->id, has_room ? "out of memory" : "the disk cannot keep up");
        return NULL;
    }
    *report = (struct draft){
        .entry = {.job = {.work = write_report, .done = on_written}, .reports = reports},
        .image = image_hold(image),
        .crash = *crash,
        .facts = MESHPB__CRASH_REPORT__INIT,
        .input = MESHPB__CRASH_INPUT__INIT,
        .caller = MESHPB__CALLER__INIT,
        .data = MESHPB__CRASH_DATA__INIT};
    fill_facts(report);
    reports->backlog++;
    STAILQ_INSERT_TAIL(&reports->queue, &report->entry, link);
    return report;
}

void reports_weigh(struct draft *report, size_t bytes)
{
    report->bytes += bytes;
    report->entry.reports->backlog_bytes += bytes;
}

void reports_submit(struct draft *report)
{
    report->entry.is_ready = true;
    start_ready_entries(report->entry.reports);
}

void reports_look(struct reports *reports, struct reports_entry *entry)
{
    entry->reports = reports;
    entry->is_ready = true;
    STAILQ_INSERT_TAIL(&reports->queue, entry, link);
    start_ready_entries(reports);
}

bool reports_finish(struct reports *reports)
{
    if (!reports->archive.folder)
        return true;
    if (!reports->is_closing && reports->backlog == 0) {
        reports->is_closing = true;
        job_thread_add(&reports->thread, &reports->closing);
    }
    return reports->is_closing && reports->thread.unfinished == 0;
}
