/* status and catalog. */
#include "admin/status.h"

#include "admin/admin.h"
#include "admin/print.h"
#include "base/date.h"

#include <inttypes.h>
#include <math.h>
#include <mesh/abi/backend.h>
#include <mesh/abi/ext.h>
#include <string.h>

static float as_f32(uint64_t bits)
{
    uint32_t word = (uint32_t)bits;
    float value;

    memcpy(&value, &word, sizeof value);
    return value;
}

static const char *exec_name(const Meshpb__Program *program)
{
    return program->exec < MESH_BACKENDS_LEN ? MESH_BACKENDS[program->exec] : "unknown";
}

static const char *wanted_name(const Meshpb__Program *program)
{
    return program->wanted ? "running" : "stopped";
}

json_t *status_value_json(const Meshpb__Value *value)
{
    if (value->type == MESH_FT_F32) /* JSON has no NaN or infinity */
        return isfinite(as_f32(value->bits)) ? json_real(as_f32(value->bits)) : json_null();
    return value->type == MESH_FT_I32 ? json_integer((int32_t)value->bits)
                                      : print_json_u64(value->bits);
}

static json_t *values_json(Meshpb__Value *const *values, size_t count)
{
    json_t *object = json_object();

    for (size_t i = 0; i < count; i++)
        json_object_set_new(object, values[i]->name, status_value_json(values[i]));
    return object;
}

static json_t *number_or_null(bool present, json_int_t number)
{
    return present ? json_integer(number) : json_null();
}

static json_t *crash_json(const Meshpb__Crash *crash)
{
    char date[DATE_SIZE];

    if (!crash)
        return json_null();
    json_t *object = json_object();
    json_object_set_new(object, "id", print_json_u64(crash->id));
    json_object_set_new(object, "time", json_string(date_format(date, crash->time_ms)));
    json_object_set_new(object, "cause", json_string(crash->cause));
    json_object_set_new(object, "message", print_json_text(crash->message));
    json_object_set_new(object, "pid", number_or_null(crash->pid > 0, crash->pid));
    json_object_set_new(object, "signal", number_or_null(crash->signal > 0, crash->signal));
    json_object_set_new(object, "exit_status", number_or_null(crash->status >= 0, crash->status));
    json_object_set_new(object, "output", print_json_text(crash->output));
    return object;
}

static json_t *limits_json(const Meshpb__Program *program)
{
    json_t *object = json_object();

    for (size_t i = 0; i < program->n_limits; i++) {
        const Meshpb__Limit *limit = program->limits[i];

        json_object_set_new(object, limit->key,
                            json_pack("{s:o?, s:b, s:s?, s:o}", "value",
                                      json_loads(limit->value, JSON_DECODE_ANY, NULL), "in_force",
                                      limit->by[0] != '\0', "by", limit->by[0] ? limit->by : NULL,
                                      "why",
                                      limit->why[0] ? print_json_text(limit->why) : json_null()));
    }
    return object;
}

static json_t *group_json(const Meshpb__Group *group)
{
    if (!group)
        return json_null();
    return json_pack("{s:i, s:i, s:s, s:o, s:o, s:o}", "rank", group->rank, "size", group->size,
                     "state", group->state, "why",
                     group->why[0] ? print_json_text(group->why) : json_null(), "epoch",
                     group->epoch ? json_sprintf("%016" PRIx64, group->epoch) : json_null(),
                     "round", print_json_u64(group->round));
}

static json_t *text_or_null(const char *text)
{
    return text[0] ? print_json_text(text) : json_null();
}

static json_t *hash_json(uint64_t hash)
{
    return hash ? json_sprintf("%016" PRIx64, hash) : json_null();
}

static void add_images_json(json_t *object, const Meshpb__Program *program)
{
    json_object_set_new(object, "image", json_sprintf("%016" PRIx64, program->image));
    json_object_set_new(object, "image_hash", hash_json(program->image_hash));
    json_object_set_new(object, "source", text_or_null(program->source));
    json_object_set_new(object, "on_trial", json_boolean(program->on_trial));
    json_object_set_new(object, "previous_image", hash_json(program->previous_image));
    json_object_set_new(object, "previous_image_hash", hash_json(program->previous_image_hash));
    json_object_set_new(object, "previous_source", text_or_null(program->previous_source));
    json_object_set_new(object, "upgrading", json_boolean(program->upgrading));
    json_object_set_new(object, "upgrade_error", text_or_null(program->upgrade_error));
    json_object_set_new(object, "probe_error", text_or_null(program->probe_error));
}

static json_t *failure_json(const Meshpb__Calls *calls)
{
    char date[DATE_SIZE];

    if (calls->failure_time_ms == 0)
        return json_null();
    return json_pack("{s:s, s:s, s:o}", "time", date_format(date, calls->failure_time_ms), "status",
                     mesh_status_name((mesh_status)calls->failure_status), "message",
                     text_or_null(calls->failure_message));
}

static void add_calls_json(json_t *object, const Meshpb__Calls *calls)
{
    json_t *verdicts = json_object();

    for (size_t i = 0; i < calls->n_verdicts; i++)
        json_object_set_new(verdicts, mesh_status_name((mesh_status)i),
                            print_json_u64(calls->verdicts[i]));
    json_object_set_new(verdicts, "cancelled", print_json_u64(calls->cancelled));
    json_object_set_new(object, "calls", verdicts);
    json_object_set_new(object, "failing",
                        calls->recent > 0
                            ? json_real((double)calls->recent_failures / (double)calls->recent)
                            : json_null());
    json_object_set_new(object, "last_failure", failure_json(calls));
}

static json_t *program_json(const Meshpb__Program *program)
{
    json_t *object = json_object(), *pids = json_array();

    for (size_t i = 0; i < program->n_pids; i++)
        json_array_append_new(pids, json_integer(program->pids[i]));
    json_object_set_new(object, "name", json_string(program->name));
    json_object_set_new(object, "slot", json_integer(program->slot));
    json_object_set_new(object, "state", json_string(program->state));
    json_object_set_new(object, "wanted", json_string(wanted_name(program)));
    json_object_set_new(object, "exec", json_string(exec_name(program)));
    add_images_json(object, program);
    json_object_set_new(object, "folder", json_string(program->folder));
    json_object_set_new(object, "view_bytes", json_integer(program->view_bytes));
    json_object_set_new(object, "pids", pids);
    json_object_set_new(object, "standby_pid",
                        number_or_null(program->standby_pid > 0, program->standby_pid));
    json_object_set_new(object, "sandbox", json_boolean(program->sandbox));
    json_object_set_new(object, "preloaded", json_boolean(program->preloaded));
    json_object_set_new(object, "not_preloaded_because",
                        text_or_null(program->not_preloaded_because));
    json_object_set_new(object, "template_pid",
                        number_or_null(program->template_pid > 0, program->template_pid));
    json_object_set_new(object, "nodes", json_integer(program->nodes));
    json_object_set_new(object, "online", json_integer(program->online));
    json_object_set_new(object, "queued", print_json_u64(program->queued));
    json_object_set_new(object, "done", print_json_u64(program->done));
    if (program->calls)
        add_calls_json(object, program->calls);
    json_object_set_new(object, "longest_task_ms", print_json_u64(program->longest_task_ms));
    json_object_set_new(object, "spawns", print_json_u64(program->spawns));
    json_object_set_new(object, "crashes", print_json_u64(program->crashes));
    json_object_set_new(object, "crashes_in_a_row", print_json_u64(program->crashes_in_a_row));
    json_object_set_new(object, "next_start_ms",
                        number_or_null(program->next_start_ms >= 0, program->next_start_ms));
    json_object_set_new(object, "last_crash", crash_json(program->last_crash));
    json_object_set_new(object, "log_lines_dropped", print_json_u64(program->log_lines_dropped));
    json_object_set_new(object, "limits", limits_json(program));
    json_object_set_new(object, "group", group_json(program->group));
    json_object_set_new(object, "counters", values_json(program->counters, program->n_counters));
    json_object_set_new(object, "fields", values_json(program->fields, program->n_fields));
    return object;
}

const char *status_format_value(char out[STATUS_VALUE_SIZE], const Meshpb__Value *value)
{
    if (value->type == MESH_FT_F32)
        snprintf(out, STATUS_VALUE_SIZE, "%.9g", as_f32(value->bits));
    else if (value->type == MESH_FT_I32)
        snprintf(out, STATUS_VALUE_SIZE, "%d", (int32_t)value->bits);
    else
        snprintf(out, STATUS_VALUE_SIZE, "%" PRIu64, value->bits);
    return out;
}

const char *status_format_failing(char out[STATUS_VALUE_SIZE], const Meshpb__Program *program)
{
    const Meshpb__Calls *calls = program->calls;

    if (!calls || calls->recent == 0)
        return "-";
    /* Rounded down, so that only all of them are 100%. */
    uint64_t percent = 100 * calls->recent_failures / calls->recent;
    if (percent == 0 && calls->recent_failures > 0)
        return "<1%";
    snprintf(out, STATUS_VALUE_SIZE, "%" PRIu64 "%%", percent);
    return out;
}

const char *status_failure_message(const Meshpb__Calls *calls)
{
    return calls->failure_message[0] ? calls->failure_message
                                     : mesh_status_name((mesh_status)calls->failure_status);
}

static void print_calls(const Meshpb__Program *program)
{
    const Meshpb__Calls *calls = program->calls;
    char date[DATE_SIZE], share[STATUS_VALUE_SIZE];

    printf("  calls      ");
    for (size_t i = 0; i < calls->n_verdicts; i++)
        if (i == MESH_CALL_OK || calls->verdicts[i] > 0)
            printf("%s %" PRIu64 " %s", i > 0 ? "," : "", calls->verdicts[i],
                   mesh_status_name((mesh_status)i));
    if (calls->cancelled > 0)
        printf(", %" PRIu64 " cancelled", calls->cancelled);
    putchar('\n');
    if (calls->recent_failures > 0)
        printf("  failing     %s of the last minute's %" PRIu64 " calls\n",
               status_format_failing(share, program), calls->recent);
    if (calls->failure_time_ms != 0)
        printf("  last error  at %s: %s\n", date_format(date, calls->failure_time_ms),
               status_failure_message(calls));
}

static void print_build(uint64_t hash, const char *source)
{
    printf("hash %016" PRIx64 "%s%s\n", hash, source[0] ? ", source " : "", source);
}

static void print_images(const Meshpb__Program *program)
{
    printf("  image       %016" PRIx64 ", %s, from %s\n  build       ", program->image,
           exec_name(program), program->folder);
    print_build(program->image_hash, program->source);
    if (program->on_trial)
        puts("  on trial    it has yet to answer a call");
    if (program->previous_image) {
        printf("  previous    %016" PRIx64 ", ", program->previous_image);
        print_build(program->previous_image_hash, program->previous_source);
    }
    if (program->probe_error[0])
        printf("  not started %s\n", program->probe_error);
}

static void print_values(const char *label, Meshpb__Value *const *values, size_t count)
{
    char text[STATUS_VALUE_SIZE];

    for (size_t i = 0; i < count; i++)
        printf("  %-11s %s = %s\n", i == 0 ? label : "", values[i]->name,
               status_format_value(text, values[i]));
}

static void print_limits(const Meshpb__Program *program)
{
    for (size_t i = 0; i < program->n_limits; i++) {
        const Meshpb__Limit *limit = program->limits[i];

        printf("  %-11s %s = %s is %s%s%s%s\n", i == 0 ? "limits" : "", limit->key, limit->value,
               limit->by[0] ? "in force, by " : "not in force", limit->by,
               limit->why[0] ? ", since " : "", limit->why);
    }
}

static void print_crash(const Meshpb__Crash *crash)
{
    const char *indent = "              | ";
    char date[DATE_SIZE];

    printf("  last crash  %" PRIu64 ", at %s: %s\n", crash->id, date_format(date, crash->time_ms),
           crash->message);
    if (crash->output[0]) {
        fputs(indent, stdout);
        print_text(stdout, crash->output, strlen(crash->output), indent);
        putchar('\n');
    }
}

static void print_group(const Meshpb__Group *group)
{
    printf("  group       rank %u of %u, at round %" PRIu64 ", %s%s%s\n", group->rank, group->size,
           group->round, group->state, group->why[0] ? ": " : "", group->why);
}

static void print_in_full(const Meshpb__Program *program)
{
    printf("%s\n  state       %s (wanted: %s)\n", program->name, program->state,
           wanted_name(program));
    if (program->next_start_ms >= 0)
        printf("  next start  in %d ms\n", program->next_start_ms);
    print_images(program);
    if (program->upgrading && program->longest_task_ms > 0)
        printf("  upgrade     " STATUS_WAITS_FOR "\n", program->longest_task,
               program->longest_task_ms);
    else if (program->upgrading)
        puts("  upgrade     under way");
    else if (program->upgrade_error[0])
        printf("  upgrade     failed: %s\n", program->upgrade_error);
    printf("  slot        %u, with a view of %u bytes\n  pids       ", program->slot,
           program->view_bytes);
    for (size_t i = 0; i < program->n_pids; i++)
        printf(" %d%s", program->pids[i],
               program->pids[i] == program->standby_pid    ? " (standby)"
               : program->pids[i] == program->template_pid ? " (template)"
                                                           : "");
    printf("%s\n  nodes       %u of %u online\n", program->n_pids ? "" : " none", program->online,
           program->nodes);
    if (program->sandbox)
        puts("  sandbox     in force");
    if (program->not_preloaded_because[0])
        printf("  preload     not in force, since %s\n", program->not_preloaded_because);
    printf("  tasks       %" PRIu64 " done, %" PRIu64 " queued\n", program->done, program->queued);
    if (program->calls)
        print_calls(program);
    if (program->longest_task_ms > 0)
        printf("  longest     %s, has run for %" PRIu64 " ms\n", program->longest_task,
               program->longest_task_ms);
    printf("  spawns      %" PRIu64 "\n  crashes     %" PRIu64 ", %" PRIu64 " in a row\n",
           program->spawns, program->crashes, program->crashes_in_a_row);
    if (program->last_crash)
        print_crash(program->last_crash);
    if (program->log_lines_dropped > 0)
        printf("  log         %" PRIu64 " lines dropped\n", program->log_lines_dropped);
    print_limits(program);
    if (program->group)
        print_group(program->group);
    print_values("counters", program->counters, program->n_counters);
    print_values("fields", program->fields, program->n_fields);
}

static void print_row(const Meshpb__Program *program)
{
    char pid[24] = "-", nodes[24], share[STATUS_VALUE_SIZE];

    if (program->n_pids > 0)
        snprintf(pid, sizeof pid, "%d%s", program->pids[0], program->n_pids > 1 ? "+" : "");
    snprintf(nodes, sizeof nodes, "%u/%u", program->online, program->nodes);
    printf("%-15s %-8s %4u %8s %7s %7" PRIu64 " %10" PRIu64 " %7" PRIu64 " %7s", program->name,
           program->state, program->slot, pid, nodes, program->queued, program->done,
           program->crashes, status_format_failing(share, program));
    if (program->next_start_ms >= 0)
        printf("  next start in %d ms", program->next_start_ms);
    if (program->longest_task_ms >= STATUS_SLOW_TASK_MS)
        printf("  a task has run for %" PRIu64 " s", program->longest_task_ms / 1000);
    for (size_t i = 0; i < program->n_limits; i++)
        if (!program->limits[i]->by[0])
            printf("  %s is not in force", program->limits[i]->key);
    if (program->not_preloaded_because[0])
        printf("  preload is not in force");
    putchar('\n');
    if (program->probe_error[0])
        printf("  %s\n", program->probe_error);
    else if (program->last_crash && program->wanted && strcmp(program->state, "running") != 0)
        printf("  %s\n", program->last_crash->message);
    else if (program->calls && program->calls->recent_failures > 0)
        printf("  its last error: %s\n", status_failure_message(program->calls));
    if (program->group && program->group->why[0])
        print_group(program->group);
    if (program->upgrade_error[0])
        printf("  its last upgrade failed: %s\n", program->upgrade_error);
}

int run_status(struct invocation *in)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    int code = admin_request(in, &request, NULL, 0);

    if (code != EXIT_DONE)
        return code;
    const Meshpb__Reply *reply = in->link.reply;
    json_t *list = in->json ? json_array() : NULL;
    if (!in->json && !in->name)
        puts("NAME            STATE    SLOT      PID   NODES  QUEUED       DONE CRASHES FAILING");
    for (size_t i = 0; i < reply->n_programs; i++) {
        const Meshpb__Program *program = reply->programs[i];

        if (in->json)
            json_array_append_new(list, program_json(program));
        else
            (in->name ? print_in_full : print_row)(program);
        if (in->name && strcmp(program->state, "running") != 0)
            code = EXIT_REFUSED;
    }
    if (in->json)
        print_json(json_pack("{s:o}", "programs", list));
    return code;
}

static json_t *entry_json(const Meshpb__CatalogEntry *entry)
{
    return json_pack("{s:s, s:s, s:s, s:b, s:b, s:o}", "name", entry->name, "state", entry->state,
                     "folder", entry->path, "loaded", entry->loaded, "autostart", entry->autostart,
                     "error", entry->problem[0] ? print_json_text(entry->problem) : json_null());
}

static void print_entry(const Meshpb__CatalogEntry *entry)
{
    printf("%-15s %-11s %-6s %-9s %s\n", entry->name, entry->state, entry->loaded ? "yes" : "no",
           entry->autostart ? "yes" : "no", entry->path);
    if (entry->problem[0])
        printf("  %s\n", entry->problem);
}

int run_catalog(struct invocation *in)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    int code = admin_request(in, &request, NULL, 0);

    if (code != EXIT_DONE)
        return code;
    json_t *list = in->json ? json_array() : NULL;
    if (!in->json)
        puts("NAME            STATE       LOADED AUTOSTART FOLDER");
    for (size_t i = 0; i < in->link.reply->n_entries; i++) {
        if (in->json)
            json_array_append_new(list, entry_json(in->link.reply->entries[i]));
        else
            print_entry(in->link.reply->entries[i]);
    }
    if (in->json)
        print_json(json_pack("{s:o}", "programs", list));
    return EXIT_DONE;
}
