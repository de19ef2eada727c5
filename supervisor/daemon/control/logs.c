/* The logs command. A client pages through the lines, and follows them, with a cursor. */
#include "daemon/control/commands.h"
#include "daemon/program/worker.h"

#include <stdlib.h>

enum {
    BATCH_LINES = 2000,
    BATCH_BYTES = 1024 * 1024
};

struct batch {
    Meshpb__LogLine lines[BATCH_LINES], *list[BATCH_LINES];
};

/* The next line of each log that has one. */
struct merge {
    struct reader {
        const struct log *log;
        const struct log_line *line;
    } readers[LOG_MAX_LOGS + 1];
    size_t count;
};

static void add_log(struct merge *merge, const struct log *log, uint64_t cursor)
{
    const struct log_line *line = log ? log_after(log, cursor) : NULL;

    if (line)
        merge->readers[merge->count++] = (struct reader){log, line};
}

static void start_merge(struct merge *merge, const struct request *request)
{
    const struct logs *logs = &request->supervisor->host.logs;

    merge->count = 0;
    if (request->name[0]) {
        add_log(merge, logs_find(logs, request->name), request->mark);
        return;
    }
    add_log(merge, &logs->own, request->mark);
    for (size_t i = 0; i < LOG_MAX_LOGS; i++)
        add_log(merge, logs->programs[i], request->mark);
}

static struct reader take_oldest(struct merge *merge)
{
    struct reader *oldest = merge->readers;

    for (size_t i = 1; i < merge->count; i++)
        if (merge->readers[i].line->number < oldest->line->number)
            oldest = &merge->readers[i];

    struct reader taken = *oldest;
    if (!(oldest->line = TAILQ_NEXT(oldest->line, link)))
        *oldest = merge->readers[--merge->count];
    return taken;
}

static void send_batch(struct request *request, struct merge *merge)
{
    Meshpb__Reply reply = MESHPB__REPLY__INIT;
    struct batch *batch = malloc(sizeof *batch);

    if (!batch) {
        request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
        return;
    }
    reply.lines = batch->list;
    reply.cursor = request->mark;
    reply.newest = request->supervisor->host.logs.last_number;
    for (size_t bytes = 0;
         merge->count > 0 && reply.n_lines < BATCH_LINES && bytes < BATCH_BYTES;) {
        struct reader next = take_oldest(merge);
        Meshpb__LogLine *out = batch->list[reply.n_lines] = &batch->lines[reply.n_lines];

        meshpb__log_line__init(out);
        out->program = (char *)next.log->name;
        out->time_ms = next.line->time_ms;
        out->pid = next.line->pid;
        out->text = (char *)next.line->text;
        reply.cursor = next.line->number;
        reply.n_lines++;
        bytes += next.line->len;
    }
    request_reply(request, &reply, NULL, 0);
    free(batch);
}

static void look_for_lines(struct request *request)
{
    struct merge merge;

    start_merge(&merge, request);
    if (merge.count > 0)
        send_batch(request, &merge);
}

/* So that whatever a task printed before its reply is there to be read. */
static void catch_up(const struct program *program)
{
    uint32_t cursor = 0;

    for (struct worker *worker; program && (worker = workers_next(program, &cursor));)
        lines_drain(&worker->process.output);
}

void command_logs(struct request *request, const struct arguments *arguments)
{
    struct merge merge;

    if (request->name[0] && !logs_find(&request->supervisor->host.logs, request->name) &&
        !request_program(request))
        return;
    request->mark = arguments->message->cursor;
    if (arguments->message->follow) {
        request_wait(request, look_for_lines);
        return;
    }
    for (size_t i = 0; i < MESH_PROG_SLOTS && request->mark == 0; i++)
        catch_up(request->supervisor->programs[i]);
    start_merge(&merge, request);
    send_batch(request, &merge);
}
