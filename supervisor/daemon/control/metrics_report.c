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
    out->cpu_ns = totals->usage.cpu_ns;
    for (size_t i = 0; i < MESH_PROG_MAX_NODES; i++)
        out->busy_ns += totals->busy_ns[i].sum;
    for (size_t i = 0; i < MESH_COUNTERS; i++) {
        report->status.counters[i].type = MESH_FT_U64;
        report->status.counters[i].bits = totals->counters[i].sum;
    }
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
