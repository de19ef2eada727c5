/* The status command. */
#include "daemon/control/status.h"

#include "abi/clock.h"
#include "daemon/control/commands.h"
#include "daemon/pool/worker.h"

#include <stdlib.h>
#include <string.h>

static Meshpb__Value *set_value(Meshpb__Value *value, const char *name, uint32_t type,
                                uint64_t bits)
{
    meshpb__value__init(value);
    value->name = (char *)name;
    value->type = type;
    value->bits = bits;
    return value;
}

static uint64_t read_field(mesh_mailbox view, const struct manifest_field *field)
{
    if (field->type == MESH_FT_U8)
        return mesh_mailbox_get8(view, field->off);
    return field->type == MESH_FT_U64 ? mesh_mailbox_get64(view, field->off)
                                      : mesh_mailbox_get(view, field->off);
}

/* Names become JSON keys and Prometheus series, so one that comes again is left out. */
static void list_once(Meshpb__Value **list, size_t *count, Meshpb__Value *value)
{
    for (size_t i = 0; i < *count; i++)
        if (strcmp(list[i]->name, value->name) == 0)
            return;
    list[(*count)++] = value;
}

static void add_values(struct status_report *report, const struct program *program)
{
    const struct manifest *manifest = program->slot->manifest;
    Meshpb__Program *out = &report->program;

    out->counters = report->counter_list;
    for (size_t i = 0; i < MESH_COUNTERS; i++) {
        char *name = report->counter_names[i];
        uint32_t count = mesh_mailbox_get(slot_control(program->slot), MESH_P_COUNTERS + 4 * i);

        if (text_escape(name, sizeof report->counter_names[i], manifest->counters[i],
                        strlen(manifest->counters[i])) > 0)
            list_once(out->counters, &out->n_counters,
                      set_value(&report->counters[i], name, MESH_FT_U32, count));
    }
    out->fields = report->field_list;
    for (size_t i = 0; i < manifest->field_count; i++) {
        const struct manifest_field *field = &manifest->fields[i];

        list_once(out->fields, &out->n_fields,
                  set_value(&report->fields[i], field->name, field->type,
                            read_field(slot_view(program->slot), field)));
    }
}

static void add_workers(struct status_report *report, const struct program *program)
{
    Meshpb__Program *out = &report->program;
    const struct preload *preload = &program->pool->preload;
    const struct worker *template = pool_template(program->pool);
    uint32_t cursor = 0;

    out->sandbox = program->pool->manifest->sandbox;
    out->preloaded = preload_is_on(preload);
    out->not_preloaded_because = (char *)preload->refusal;
    out->template_pid = template ? template->process.child.pid : 0;
    out->pids = report->pids;
    for (const struct worker *worker; (worker = program_next_worker(program, &cursor));) {
        const struct member *member = worker_member(worker);

        out->pids[out->n_pids++] = worker->process.child.pid;
        if (member->phase == PHASE_ONLINE)
            out->online += worker->nodes.count;
        if (worker->pool == program->pool && member->role == ROLE_STANDBY &&
            member->phase == PHASE_READY)
            out->standby_pid = worker->process.child.pid;
    }
}

static void add_limits(struct status_report *report, const struct limits *limits)
{
    report->program.limits = report->limit_list;
    report->program.n_limits = limits->count;
    for (size_t i = 0; i < limits->count; i++) {
        Meshpb__Limit *out = report->limit_list[i] = &report->limits[i];

        meshpb__limit__init(out);
        out->key = (char *)limits->list[i].key;
        out->value = (char *)limits->list[i].value;
        out->by = (char *)limits->list[i].by;
        out->why = (char *)limits->list[i].why;
    }
}

static void add_crash(struct status_report *report, const struct crash *crash, bool admin)
{
    Meshpb__Crash *out = report->program.last_crash = &report->crash;

    meshpb__crash__init(out);
    out->id = crash->id;
    out->cause = (char *)crash_cause_name(crash->cause);
    out->message = (char *)crash->message;
    out->pid = crash->pid;
    out->signal = crash->signal;
    out->status = crash->status;
    out->time_ms = crash->time_ms;
    if (admin)
        out->output = (char *)crash->output;
}

static void add_images(Meshpb__Program *out, const struct program *program)
{
    struct image *image = program->pool->image, *previous = program->upgrade.previous;

    out->image = image->identity.number;
    out->image_hash = image->hash;
    out->source = image->identity.source;
    out->on_trial = trial_is_on(program);
    if (!previous)
        return;
    out->previous_image = previous->identity.number;
    out->previous_image_hash = previous->hash;
    out->previous_source = previous->identity.source;
}

static void add_calls(struct status_report *report, const struct program *program, bool admin)
{
    const struct outcomes *outcomes = &program->outcomes;
    const struct failure *failure = &outcomes->last_failure;
    Meshpb__Calls *out = report->program.calls = &report->calls;

    program_gather(program);
    struct share recent = outcomes_recent(outcomes);
    meshpb__calls__init(out);
    out->verdicts = (uint64_t *)outcomes->tally.verdicts;
    out->n_verdicts = TALLY_CANCELLED;
    out->cancelled = outcomes->tally.verdicts[TALLY_CANCELLED];
    out->recent = recent.calls;
    out->recent_failures = recent.failures;
    out->failure_time_ms = failure->time_ms;
    out->failure_status = failure->status;
    /* A task may quote its input. */
    if (admin || failure->status != MESHPB__STATUS__FAILED)
        out->failure_message = (char *)failure->message;
}

Meshpb__Program *status_describe(struct status_report *report, const struct program *program,
                                 bool admin)
{
    const struct lifecycle *lc = &program->pool->lifecycle;
    const char *folder = program->pool->image->folder.path;
    Meshpb__Program *out = &report->program;

    meshpb__program__init(out);
    text_escape(report->folder, sizeof report->folder, folder, strlen(folder));
    out->name = (char *)program->pool->manifest->name;
    out->folder = report->folder;
    out->slot = program->slot->index;
    out->state = (char *)lifecycle_state_name(program_state(program));
    out->wanted = lc->wanted;
    out->exec = program->slot->row.ext[WORD(MESH_PX_EXEC)];
    out->nodes = program->pool->nodes;
    out->view_bytes = program->pool->manifest->view_bytes;
    out->queued = dispatch_waiting(&program->dispatch) + channel_waiting(program->pool->channel);
    out->done = program->dispatch.done + program_done_directly(program);
    out->longest_task_ms = program->watchdog.longest_ms;
    if (program->watchdog.longest_ms > 0)
        out->longest_task = (char *)program->watchdog.longest;
    out->spawns = program->pool->spawns;
    out->crashes = program->pool->crashes;
    out->crashes_in_a_row = lc->crashes_in_a_row;
    out->next_start_ms = clock_ms_until(lifecycle_next_start(lc));
    out->log_lines_dropped = program->log->sink.dropped;
    out->upgrading = upgrade_is_busy(program);
    if (!out->upgrading && program->upgrade.status != MESHPB__STATUS__OK)
        out->upgrade_error = (char *)program->upgrade.why.text;
    if (program->group->program == program)
        group_describe(program->group, out->group = &report->group);
    if (upgrade_is_barred_by_probe(program))
        out->probe_error = (char *)program->upgrade.probe_error.text;
    add_images(out, program);
    add_calls(report, program, admin);
    add_workers(report, program);
    add_values(report, program);
    add_limits(report, &program->pool->limits);
    if (program->crashes.count > 0)
        add_crash(report, &program->crashes.last, admin);
    return out;
}

bool status_is_asked_for(const struct request *request, const struct program *program)
{
    return program &&
           (!request->name[0] || strcmp(program->pool->manifest->name, request->name) == 0);
}

static void look_once(struct request *request)
{
    Meshpb__Program *list[MESH_PROG_SLOTS];
    Meshpb__Reply reply = MESHPB__REPLY__INIT;

    if (request->name[0] && !request_program(request))
        return;
    struct status_report *reports = malloc(MESH_PROG_SLOTS * sizeof *reports);
    if (!reports) {
        request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
        return;
    }
    reply.programs = list;
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++)
        if (status_is_asked_for(request, request->supervisor->programs[i]))
            list[reply.n_programs++] = status_describe(
                &reports[i], request->supervisor->programs[i], request->peer->admin);
    request_reply(request, &reply, NULL, 0);
    free(reports);
}

void status_wait_for_step(struct request *request, void (*look)(struct request *))
{
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++)
        if (status_is_asked_for(request, request->supervisor->programs[i]))
            program_touch(request->supervisor->programs[i]);
    request_wait(request, look);
}

void command_status(struct request *request, const struct arguments *arguments)
{
    (void)arguments;
    status_wait_for_step(request, look_once);
}
