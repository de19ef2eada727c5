/* trace, in the Trace Event Format that Perfetto and chrome://tracing read. */
#include "admin/admin.h"

#include <inttypes.h>
#include <mesh/abi/ops.h>
#include <stdlib.h>

static int by_start(const void *a, const void *b)
{
    const Meshpb__TracedTask *const *first = a, *const *second = b;

    return ((*first)->start_ns > (*second)->start_ns) - ((*first)->start_ns < (*second)->start_ns);
}

static json_t *op_name(uint32_t op)
{
    switch (op) {
    case MESH_OP_TASK:
        return json_string("task");
    case MESH_OP_INIT:
        return json_string("init");
    case MESH_OP_REQ:
        return json_string("request");
    case MESH_OP_JOB:
        return json_string("job");
    default:
        return json_sprintf("op %" PRIu32, op);
    }
}

static json_t *microseconds(uint64_t ns)
{
    return json_real((double)ns / 1e3);
}

/* Viewers give process and thread 0 meanings of their own, so both count from 1. */
static json_t *event(const Meshpb__Program *program, uint32_t node, const char *phase, json_t *name,
                     json_t *args)
{
    return json_pack("{s:o, s:s, s:I, s:I, s:o}", "name", name, "ph", phase, "pid",
                     (json_int_t)program->slot + 1, "tid", (json_int_t)node + 1, "args", args);
}

static json_t *task_event(const Meshpb__Program *program, const Meshpb__TracedTask *task)
{
    json_t *args = json_pack("{s:I, s:I, s:I}", "node", (json_int_t)task->node, "op",
                             (json_int_t)task->op, "ticket", (json_int_t)task->ticket);

    if (task->uncertain)
        json_object_set_new(args, "uncertain", json_true());
    json_t *object = event(program, task->node, "X", op_name(task->op), args);
    json_object_set_new(object, "ts", microseconds(task->start_ns - program->tasks[0]->start_ns));
    json_object_set_new(object, "dur", microseconds(task->length_ns));
    return object;
}

static bool is_first_of_its_node(const Meshpb__Program *program, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (program->tasks[i]->node == program->tasks[index]->node)
            return false;
    return true;
}

static json_t *events_json(const Meshpb__Program *program)
{
    json_t *events = json_pack("[o]", event(program, 0, "M", json_string("process_name"),
                                            json_pack("{s:s}", "name", program->name)));

    for (size_t i = 0; i < program->n_tasks; i++) {
        uint32_t node = program->tasks[i]->node;

        if (is_first_of_its_node(program, i))
            json_array_append_new(
                events, event(program, node, "M", json_string("thread_name"),
                              json_pack("{s:o}", "name", json_sprintf("node %" PRIu32, node))));
        json_array_append_new(events, task_event(program, program->tasks[i]));
    }
    return events;
}

int run_trace(struct invocation *in)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.detail = true;
    int code = admin_request(in, &request, NULL, 0);
    if (code != EXIT_DONE)
        return code;
    if (in->link.reply->n_programs != 1)
        return admin_fail(in, MESH_CALL_FAILED, "the supervisor sent no trace");

    Meshpb__Program *program = in->link.reply->programs[0];
    if (program->n_tasks > 0)
        qsort((void *)program->tasks, program->n_tasks, sizeof(Meshpb__TracedTask *), by_start);
    json_t *trace = json_pack("{s:o, s:s, s:{s:I, s:I}}", "traceEvents", events_json(program),
                              "displayTimeUnit", "ns", "otherData", "start_ns",
                              (json_int_t)(program->n_tasks ? program->tasks[0]->start_ns : 0),
                              "unusable_records", (json_int_t)program->unusable_records);

    /* Not print_json, whose nine digits would lose the nanoseconds after one second. */
    json_dumpf(trace, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    putchar('\n');
    json_decref(trace);
    return EXIT_DONE;
}
