/*
 * The logs command. A client first asks which logs have lines above its cursor, then pages through
 * each, and merges them itself. Nothing is kept for it between requests.
 */
#include "base/array.h"
#include "daemon/control/commands.h"
#include "daemon/logs/log_folder.h"
#include "daemon/logs/log_page.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    BATCH_LINES = 2048,
    BATCH_BYTES = 128 * 1024,
    MOST_QUERIES = 256 /* on the background thread */
};

/* What a request asks, and the part of it that needs the disk. */
struct query {
    struct request *request; /* NULL once that has been abandoned */
    const char *folder;
    char name[MESH_NAME_BYTES];
    struct job job;
    void (*reply)(struct query *query); /* once the job is done */
    bool on_thread, ok;
    struct log_listing listing;
    struct log_page page;
};

struct lines_out {
    Meshpb__LogLine lines[BATCH_LINES], *list[BATCH_LINES];
    size_t count;
};

static struct logs *logs_of(const struct request *request)
{
    return &request->supervisor->host.logs;
}

static void query_free(struct query *query)
{
    free(query->listing.files);
    log_page_free(&query->page);
    free(query);
}

static bool abandon_query(struct request *request)
{
    struct query *query = request->work;

    query->request = NULL;
    if (!query->on_thread)
        query_free(query);
    return false;
}

static void fail_query(struct query *query, Meshpb__Status status, const char *message)
{
    request_fail(query->request, status, "%s", message);
    query_free(query);
}

static void on_job_done(struct job *job)
{
    struct query *query = CONTAINER_OF(job, struct query, job);

    if (query->request)
        query->reply(query);
    else
        query_free(query);
}

static void ask_disk(struct query *query, void (*work)(struct job *), void (*reply)(struct query *))
{
    struct job_thread *thread = &logs_of(query->request)->readers;

    if (thread->unfinished >= MOST_QUERIES) {
        fail_query(query, MESHPB__STATUS__BUSY, "too many readers are waiting for the logs' disk");
        return;
    }
    query->on_thread = true;
    query->job = (struct job){.work = work, .done = on_job_done};
    query->reply = reply;
    job_thread_add(thread, &query->job);
}

/* Pages */

static void add_line(struct lines_out *out, const char *name, const struct log_record *record)
{
    Meshpb__LogLine *line = out->list[out->count] = &out->lines[out->count];

    meshpb__log_line__init(line);
    line->program = (char *)log_speaker(name);
    line->number = record->number;
    line->time_ms = record->time_ms;
    line->pid = record->pid;
    line->text = (char *)record->text;
    out->count++;
}

static void add_from_memory(struct lines_out *out, const struct log *log, struct log_page *page)
{
    size_t bytes = 0;

    for (const struct log_line *line = log_after(log, page->cursor);
         line && line->number <= page->until; line = TAILQ_NEXT(line, link)) {
        if (out->count == BATCH_LINES || bytes >= BATCH_BYTES)
            return;
        add_line(out, log->name,
                 &(struct log_record){line->number, line->time_ms, line->pid, line->text, 0});
        bytes += line->len;
        page->cursor = line->number;
    }
    page->cursor = page->until;
}

/* With the lines that `memory` holds, or if that is NULL with the page's own. */
static void send_page(struct query *query, const struct log *memory)
{
    const struct log_record *records = (void *)query->page.records.data;
    Meshpb__Reply reply = MESHPB__REPLY__INIT;
    struct lines_out *out = malloc(sizeof *out);

    if (!out) {
        fail_query(query, MESHPB__STATUS__FAILED, "out of memory");
        return;
    }
    out->count = 0;
    if (memory)
        add_from_memory(out, memory, &query->page);
    for (size_t i = 0; i < query->page.records.len / sizeof *records; i++)
        add_line(out, query->name, &records[i]);
    reply.lines = out->list;
    reply.n_lines = out->count;
    reply.cursor = query->page.cursor;
    reply.log_notice = query->page.notice.text;
    request_reply(query->request, &reply, NULL, 0);
    free(out);
    query_free(query);
}

static void skip_to(struct query *query, uint64_t number, const char *notice)
{
    query->page.cursor = MIN(number, query->page.until);
    error_set(&query->page.notice, "%s", notice);
    send_page(query, NULL);
}

static void read_page(struct job *job)
{
    struct query *query = CONTAINER_OF(job, struct query, job);

    query->ok = log_page_read(&query->page, query->folder, query->name);
}

static void send_page_read(struct query *query)
{
    if (query->ok)
        send_page(query, NULL);
    else
        fail_query(query, MESHPB__STATUS__FAILED, "out of memory");
}

/* For lines that have left memory. It does nothing while the next is on its way to the file. */
static void page_from_disk(struct query *query, const struct log *log)
{
    struct sink_span gap = sink_unreported(&log->sink);
    struct log_page *page = &query->page;

    if (page->cursor >= sink_settled(&log->sink))
        return;
    page->until = MIN(page->until, log->only_on_disk);
    page->until = MIN(page->until, sink_settled(&log->sink));
    if (page->cursor < gap.last && page->cursor + 1 >= gap.first) {
        skip_to(query, gap.last, "some lines are missing here: the log's file could not take them");
        return;
    }
    if (page->cursor < gap.last)
        page->until = MIN(page->until, gap.first - 1);
    ask_disk(query, read_page, send_page_read);
}

static void look_for_page(struct request *request)
{
    struct query *query = request->work;

    if (query->on_thread)
        return;

    const struct log *log = logs_find_any(logs_of(request), query->name);
    if (query->page.cursor >= query->page.until || (!log && !query->folder))
        skip_to(query, query->page.until, "");
    else if (!log)
        ask_disk(query, read_page, send_page_read);
    else if (query->page.cursor >= log->only_on_disk || (!query->folder && query->page.cursor == 0))
        send_page(query, log);
    else if (query->folder)
        page_from_disk(query, log);
    else
        skip_to(query, log->only_on_disk, LOG_PAGE_PRUNED);
}

/* Names */

static size_t names_in_memory(const struct request *request, char *names[LOG_MAX_LOGS + 1])
{
    struct logs *logs = logs_of(request);
    size_t count = 0;

    for (size_t i = 0; i <= LOG_MAX_LOGS; i++) {
        struct log *log = i < LOG_MAX_LOGS ? logs->programs[i] : &logs->own;

        /* On the first round, a log with no new line may still have files. */
        if (log && (log->newest > request->mark || request->mark == 0) &&
            (!request->name[0] || strcmp(log->name, request->name) == 0))
            names[count++] = log->name;
    }
    return count;
}

static size_t add_names_on_disk(const struct query *query, char **names, size_t count)
{
    for (size_t i = 0; i < query->listing.count; i++) {
        char *name = query->listing.files[i].name;

        if ((count == 0 || strcmp(name, names[count - 1]) != 0) &&
            !logs_find_any(logs_of(query->request), name))
            names[count++] = name;
    }
    return count;
}

static void send_names(struct query *query)
{
    struct request *request = query->request;
    Meshpb__Reply reply = MESHPB__REPLY__INIT;

    reply.logs = calloc(LOG_MAX_LOGS + 1 + query->listing.count, sizeof(char *));
    if (!reply.logs) {
        fail_query(query, MESHPB__STATUS__FAILED, "out of memory");
        return;
    }
    reply.n_logs = add_names_on_disk(query, reply.logs, names_in_memory(request, reply.logs));
    reply.newest = logs_of(request)->last_number;
    reply.log_notice = query->page.notice.text;
    if (reply.n_logs == 0 && request->mark == 0)
        request_fail(request, MESHPB__STATUS__NO_PROGRAM,
                     "no such program has a log; meshadm catalog lists those that can be started");
    else
        request_reply(request, &reply, NULL, 0);
    free(reply.logs);
    query_free(query);
}

static void list_files(struct job *job)
{
    struct query *query = CONTAINER_OF(job, struct query, job);

    if (!log_folder_list(query->folder, query->name[0] ? query->name : NULL, &query->listing))
        error_errno(&query->page.notice, "some logs may be missing: cannot list %s", query->folder);
}

static void look_for_news(struct request *request)
{
    char *names[LOG_MAX_LOGS + 1];

    if (names_in_memory(request, names) > 0)
        send_names(request->work);
}

static void find_names(struct query *query)
{
    struct request *request = query->request;
    const struct logs *logs = logs_of(request);

    /* So that whatever a task printed before its reply is there to be read. */
    for (size_t i = 0; i < MESH_PROG_SLOTS && request->mark == 0; i++) {
        const struct program *program = request->supervisor->programs[i];
        uint32_t cursor = 0;

        for (struct worker *worker; program && (worker = program_next_worker(program, &cursor));)
            lines_drain(&worker->process.output);
    }
    if (query->folder && request->mark < logs->only_on_disk && !logs_find_any(logs, query->name))
        ask_disk(query, list_files, send_names);
    else if (request->mark == 0)
        send_names(query);
    else
        request_wait(request, look_for_news);
}

void command_logs(struct request *request, const struct arguments *arguments)
{
    const Meshpb__Request *message = arguments->message;
    const char *name = message->log[0] ? message->log : request->name;

    if (strlen(name) >= MESH_NAME_BYTES) {
        request_fail(request, MESHPB__STATUS__NO_PROGRAM, "no program can have that name");
        return;
    }

    struct query *query = calloc(1, sizeof *query);
    if (!query) {
        request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
        return;
    }
    query->request = request;
    query->folder = logs_of(request)->files.folder;
    memcpy(query->name, name, strlen(name) + 1);
    query->page.cursor = request->mark = message->cursor;
    query->page.until = message->until;
    request_set_work(request, query, abandon_query);
    if (message->log[0])
        request_wait(request, look_for_page);
    else
        find_names(query);
}
