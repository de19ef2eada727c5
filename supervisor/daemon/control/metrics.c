/* The metrics command: status, with the totals, and if asked the nodes, trace and a log's tail. */
#include "abi/clock.h"
#include "base/array.h"
#include "daemon/control/commands.h"
#include "daemon/control/metrics_report.h"
#include "daemon/pool/worker.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_QUERIES = 64, /* on the background thread */
    TAIL_LINES = 64
};

/* What a request asks, and the part of it that needs /proc. */
struct query {
    struct request *request; /* NULL once that has been abandoned */
    bool detail, on_thread;
    char log[MESH_NAME_BYTES];
    struct job job;
    struct weighing {
        uint64_t number; /* of the program */
        pid_t pids[USAGE_MOST_PROCESSES];
        size_t count;
        bool are_forks;
        uint64_t bytes;
    } programs[MESH_PROG_SLOTS];
};

struct answer {
    Meshpb__Program *programs[MESH_PROG_SLOTS];
    Meshpb__LogLine lines[TAIL_LINES], *line_list[TAIL_LINES];
    struct metrics_report reports[];
};

/* Reads /proc. The first request starts it. It is separate so that a stuck disk can be seen. */
static struct job_thread thread;
static bool has_thread;

static void add_tail(Meshpb__Reply *reply, struct answer *answer, const struct log *log)
{
    size_t first = TAIL_LINES;

    for (const struct log_line *line = TAILQ_LAST(&log->lines, log_lines); line && first > 0;
         line = TAILQ_PREV(line, log_lines, link)) {
        Meshpb__LogLine *out = &answer->lines[--first];

        meshpb__log_line__init(out);
        out->number = line->number;
        out->time_ms = line->time_ms;
        out->pid = line->pid;
        out->text = (char *)line->text;
        answer->line_list[first] = out;
    }
    reply->lines = answer->line_list + first;
    reply->n_lines = TAIL_LINES - first;
}

static void add_program(Meshpb__Reply *reply, struct answer *answer, const struct query *query,
                        struct program *program)
{
    const struct weighing *weighing = &query->programs[program->slot->index];
    struct metrics_report *report = &answer->reports[reply->n_programs];

    totals_follow(program);
    reply->programs[reply->n_programs++] = metrics_describe(report, program, reply->admin);
    if (weighing->number == program->number)
        report->totals.resident_bytes = weighing->bytes;
    if (query->detail)
        metrics_add_detail(report, program);
}

static void send_answer(struct request *request, const struct query *query, struct answer *answer)
{
    struct supervisor *supervisor = request->supervisor;
    const struct program *followed = supervisor_find(supervisor, query->log);
    Meshpb__Reply reply = MESHPB__REPLY__INIT;

    reply.admin = request->peer->admin;
    reply.programs = answer->programs;
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++)
        if (status_is_asked_for(request, supervisor->programs[i]))
            add_program(&reply, answer, query, supervisor->programs[i]);
    if (followed && reply.admin)
        add_tail(&reply, answer, followed->log);
    reply.clock_ns = clock_now();
    reply.crash_reports_dropped = supervisor->host.reports.dropped;
    reply.log_lines_dropped = supervisor->host.logs.own.sink.dropped;
    request_reply(request, &reply, NULL, 0);
}

static void look_once(struct request *request)
{
    struct query *query = request->work;
    struct answer *answer = NULL;
    size_t count = 0;

    for (size_t i = 0; i < MESH_PROG_SLOTS; i++)
        count += status_is_asked_for(request, request->supervisor->programs[i]);
    if (!request->name[0] || request_program(request)) {
        if ((answer = malloc(sizeof *answer + count * sizeof *answer->reports)))
            send_answer(request, query, answer);
        else
            request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
    }
    free(answer);
    free(query);
}

static void list_processes(struct weighing *weighing, const struct program *program)
{
    uint32_t cursor = 0;

    weighing->number = program->number;
    weighing->are_forks = preload_is_on(&program->pool->preload);
    for (const struct worker *worker; (worker = program_next_worker(program, &cursor));)
        if (!worker->process.child.dead)
            weighing->pids[weighing->count++] = worker->process.child.pid;
}

static void weigh(struct job *job)
{
    struct weighing *programs = CONTAINER_OF(job, struct query, job)->programs;

    for (struct weighing *program = programs; program < programs + MESH_PROG_SLOTS; program++)
        for (size_t i = 0; i < program->count; i++)
            program->bytes += usage_resident_bytes(program->pids[i], program->are_forks);
}

static void on_weighed(struct job *job)
{
    struct query *query = CONTAINER_OF(job, struct query, job);

    query->on_thread = false;
    if (query->request)
        status_wait_for_step(query->request, look_once);
    else
        free(query);
}

static bool abandon_query(struct request *request)
{
    struct query *query = request->work;

    query->request = NULL;
    if (!query->on_thread)
        free(query);
    return false;
}

/* If not, it replies. */
static bool thread_has_room(struct request *request)
{
    struct error error;

    if (!has_thread &&
        !(has_thread = job_thread_start(&thread, request->supervisor->host.loop, &error)))
        request_fail(request, MESHPB__STATUS__FAILED, "%s", error.text);
    else if (thread.unfinished >= MOST_QUERIES)
        request_fail(request, MESHPB__STATUS__BUSY, "too many readers are waiting for metrics");
    else
        return true;
    return false;
}

void command_metrics(struct request *request, const struct arguments *arguments)
{
    if (!thread_has_room(request))
        return;
    struct query *query = calloc(1, sizeof *query);
    if (!query) {
        request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
        return;
    }
    query->request = request;
    query->detail = arguments->message->detail;
    snprintf(query->log, sizeof query->log, "%s", arguments->message->log);
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++)
        if (status_is_asked_for(request, request->supervisor->programs[i]))
            list_processes(&query->programs[i], request->supervisor->programs[i]);
    query->on_thread = true;
    query->job = (struct job){.work = weigh, .done = on_weighed};
    request_set_work(request, query, abandon_query);
    job_thread_add(&thread, &query->job);
}
