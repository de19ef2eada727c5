#include "daemon/control/metrics_report.h"

#include "daemon/mailbox/inbox.h"

static void add_inbox(struct metrics_report *report, const struct program *program)
{
    const struct slot *slot = program->slot;
    Meshpb__Pipe *out = &report->inbox;
    struct inbox inbox;

    if (!inbox_find(slot, &inbox))
        return;
    meshpb__pipe__init(out);
    out->type = (char *)slot->manifest->inbox.type;
    out->room = inbox.cells;
    out->waiting = mesh_inbox_used(&inbox, 0) + mesh_inbox_used(&inbox, 1);
    out->pushed_total = program->totals.inbox[INBOX_PUSHED].sum;
    out->full_total = program->totals.inbox[INBOX_FULL].sum;
    out->empty_total = program->totals.inbox[INBOX_EMPTY].sum;
    out->skipped = slot->care.skipped;
    out->dropped = slot->care.dropped;
    report->status.program.inbox = out;
}

static Meshpb__Times *set_times(Meshpb__Times *out, const struct tally_times *times)
{
    meshpb__times__init(out);
    out->bounds_ns = (uint64_t *)TALLY_BOUNDS_NS;
    out->n_bounds_ns = TALLY_BUCKETS - 1;
    out->buckets = (uint64_t *)times->buckets;
    out->n_buckets = TALLY_BUCKETS;
    out->sum_ns = times->sum_ns;
    return out;
}

static void add_causes(struct metrics_report *report, const struct crashes *crashes)
{
    Meshpb__Totals *totals = &report->totals;

    totals->crash_causes = report->cause_list;
    for (uint32_t cause = CRASH_NONE + 1; cause < CRASH_CAUSES; cause++) {
        Meshpb__Value *out = &report->causes[cause];

        meshpb__value__init(out);
        out->name = (char *)crash_cause_name(cause);
        out->type = MESH_FT_U64;
        out->bits = crashes->by_cause[cause];
        if (cause == CRASH_PAST_LIMIT) /* the two have one name */
            report->causes[CRASH_OVERDUE].bits += out->bits;
        else
            report->cause_list[totals->n_crash_causes++] = out;
    }
}

Meshpb__Program *metrics_describe(struct metrics_report *report, const struct program *program,
                                  bool admin)
{
    const struct totals *totals = &program->totals;
    Meshpb__Program *status = status_describe(&report->status, program, admin);
    Meshpb__Totals *out = status->totals = &report->totals;

    meshpb__totals__init(out);
    out->loaded_ns = totals->began;
    out->done = status->done;
    out->spawns = program->spawns_of_old_pools + program->pool->spawns +
                  (program->other ? program->other->spawns : 0);
    out->crashes = program->crashes.count;
    out->failed_upgrades = program->upgrade.failures;
    out->running = set_times(&report->running, &program->outcomes.tally.running);
    out->queued = set_times(&report->queued, &program->outcomes.tally.queued);
    out->cpu_ns = totals->usage.cpu_ns;
    for (size_t i = 0; i < MESH_PROG_MAX_NODES; i++)
        out->busy_ns += totals->busy_ns[i].sum;
    for (size_t i = 0; i < MESH_COUNTERS; i++) {
        report->status.counters[i].type = MESH_FT_U64;
        report->status.counters[i].bits = totals->counters[i].sum;
    }
    add_causes(report, &program->crashes);
    add_inbox(report, program);
    return status;
}

static void add_processes(Meshpb__Node *nodes, uint32_t count, const struct program *program)
{
    uint32_t cursor = 0;

    for (const struct worker *worker; (worker = program_next_worker(program, &cursor));) {
        bool online = worker_member(worker)->phase == PHASE_ONLINE;
        uint32_t end = worker->nodes.first + worker->nodes.count;

        for (uint32_t i = worker->nodes.first; worker->running && i < end && i < count; i++) {
            nodes[i].pid = worker->process.child.pid;
            nodes[i].state = !worker->extended && online ? MESHPB__NODE_STATE__NODE_ONLINE
                             : online                    ? MESHPB__NODE_STATE__NODE_IDLE
                                                         : MESHPB__NODE_STATE__NODE_CHANGING;
        }
    }
}

static void add_running(Meshpb__Node *nodes, uint32_t count, const struct trace *trace)
{
    for (size_t i = 0; i < trace->running.count; i++) {
        const struct running_task *task = &trace->running.list[i];

        if (task->node < 0 || (uint32_t)task->node >= count || nodes[task->node].pid == 0)
            continue;
        nodes[task->node].state = MESHPB__NODE_STATE__NODE_BUSY;
        nodes[task->node].running_ns = trace->looked - task->since;
    }
}

static void add_nodes(struct metrics_report *report, const struct program *program)
{
    uint32_t count = program->pool->nodes;

    for (uint32_t i = 0; i < count; i++) {
        Meshpb__Node *out = report->node_list[i] = &report->nodes[i];

        meshpb__node__init(out);
        if (i < MESH_PROG_MAX_NODES) {
            out->tasks = program->totals.tasks[i].sum;
            out->busy_ns = program->totals.busy_ns[i].sum;
        }
    }
    add_processes(report->nodes, count, program);
    add_running(report->nodes, count, &program->totals.trace);
    report->status.program.node_list = report->node_list;
    report->status.program.n_node_list = count;
}

static void add_tasks(struct metrics_report *report, const struct trace *trace)
{
    Meshpb__Program *program = &report->status.program;

    program->tasks = report->task_list;
    for (size_t i = 0; i < MESH_TRACE_PER_PROG; i++) {
        const struct traced_task *task = &trace->tasks[i];
        Meshpb__TracedTask *out = &report->tasks[i];

        program->unusable_records += task->as == TRACED_GARBAGE;
        if (task->as != TRACED_EXACTLY && task->as != TRACED_ROUGHLY)
            continue;
        meshpb__traced_task__init(out);
        out->node = trace_node(&task->record);
        out->op = trace_op(&task->record);
        out->ticket = task->record.ticket;
        out->start_ns = task->start;
        out->length_ns = task->end - task->start;
        out->uncertain = task->as == TRACED_ROUGHLY;
        program->tasks[program->n_tasks++] = out;
    }
}

void metrics_add_detail(struct metrics_report *report, const struct program *program)
{
    add_nodes(report, program);
    add_tasks(report, &program->totals.trace);
}
