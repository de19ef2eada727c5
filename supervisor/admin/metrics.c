/* metrics, in Prometheus's text format or as JSON. */
#include "admin/admin.h"
#include "admin/print.h"
#include "admin/status.h"
#include "base/array.h"

#include <string.h>

struct writer {
    const struct metric *metric;
    const char *suffix;             /* of a histogram's series, or "" */
    const Meshpb__Program *program; /* NULL for the supervisor's own */
    json_t *all;                    /* under --json */
};

struct label {
    const char *name, *value;
};

struct metric {
    const char *name, *help;
    void (*write)(const struct writer *writer);
    size_t off, size; /* of the number, in the message that `write` reads */
};

static void print_label(const char *before, const char *name, const char *value)
{
    printf("%s%s=\"", before, name);
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            putchar('\\');
        putchar(*value == '\n' ? 'n' : *value);
    }
    putchar('"');
}

static json_t *series_json(const struct writer *writer)
{
    char name[128];

    snprintf(name, sizeof name, "%s%s", writer->metric->name, writer->suffix);
    if (!json_object_get(writer->all, name))
        json_object_set_new(writer->all, name, json_array());
    return json_object_get(writer->all, name);
}

/* It takes the JSON value. A sample of a program may have more labels, up to one without a name. */
static void write_labelled(const struct writer *writer, const struct label *labels,
                           const char *text, json_t *json)
{
    if (writer->all) {
        json_t *sample = json_object();

        if (writer->program)
            json_object_set_new(sample, "program", json_string(writer->program->name));
        for (; labels->name; labels++)
            json_object_set_new(sample, labels->name, json_string(labels->value));
        json_object_set_new(sample, "value", json);
        json_array_append_new(series_json(writer), sample);
        return;
    }
    json_decref(json);
    printf("%s%s", writer->metric->name, writer->suffix);
    if (writer->program) {
        print_label("{", "program", writer->program->name);
        for (; labels->name; labels++)
            print_label(",", labels->name, labels->value);
        putchar('}');
    }
    printf(" %s\n", text);
}

static void write_sample(const struct writer *writer, const char *label, const char *value,
                         const char *text, json_t *json)
{
    write_labelled(writer, (const struct label[]){{label, value}, {NULL, NULL}}, text, json);
}

static void write_count(const struct writer *writer, const char *label, const char *value,
                        uint64_t count)
{
    char text[24];

    snprintf(text, sizeof text, "%" PRIu64, count);
    write_sample(writer, label, value, text, print_json_u64(count));
}

static uint64_t number_in(const struct writer *writer, const void *message)
{
    uint64_t number = 0; /* little-endian, so a narrower one fills its low end */

    memcpy(&number, (const char *)message + writer->metric->off, writer->metric->size);
    return number;
}

static void program_count(const struct writer *writer)
{
    write_count(writer, NULL, NULL, number_in(writer, writer->program));
}

static void total(const struct writer *writer)
{
    write_count(writer, NULL, NULL, number_in(writer, writer->program->totals));
}

static void write_seconds(const struct writer *writer, uint64_t ns)
{
    char text[32];

    snprintf(text, sizeof text, "%" PRIu64 ".%09" PRIu64, ns / NS_PER_S, ns % NS_PER_S);
    write_sample(writer, NULL, NULL, text, json_real((double)ns / 1e9));
}

static void seconds(const struct writer *writer)
{
    write_seconds(writer, number_in(writer, writer->program->totals));
}

static void longest_task(const struct writer *writer)
{
    write_seconds(writer, writer->program->longest_task_ms * NS_PER_MS);
}

static void inbox_count(const struct writer *writer)
{
    const Meshpb__Pipe *inbox = writer->program->inbox;

    if (inbox)
        write_count(writer, "type", inbox->type, number_in(writer, inbox));
}

static void states(const struct writer *writer)
{
    static const char *const names[] = {"stopped", "starting", "running",
                                        "backoff", "stopping", "failed"};

    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        write_count(writer, "state", names[i], strcmp(writer->program->state, names[i]) == 0);
}

static void image(const struct writer *writer)
{
    const Meshpb__Program *program = writer->program;
    char identity[17], hash[17];

    snprintf(identity, sizeof identity, "%016" PRIx64, program->image);
    snprintf(hash, sizeof hash, "%016" PRIx64, program->image_hash);
    write_labelled(
        writer,
        (const struct label[]){
            {"image", identity}, {"hash", hash}, {"source", program->source}, {NULL, NULL}},
        "1", json_integer(1));
}

static void verdicts(const struct writer *writer)
{
    const Meshpb__Calls *calls = writer->program->calls;

    for (size_t i = 0; calls && i < calls->n_verdicts; i++)
        write_count(writer, "verdict", mesh_status_name((mesh_status)i), calls->verdicts[i]);
    if (calls)
        write_count(writer, "verdict", "cancelled", calls->cancelled);
}

static void causes(const struct writer *writer)
{
    const Meshpb__Totals *totals = writer->program->totals;

    for (size_t i = 0; i < totals->n_crash_causes; i++)
        write_count(writer, "cause", totals->crash_causes[i]->name, totals->crash_causes[i]->bits);
}

static void histogram(const struct writer *whole)
{
    const Meshpb__Totals *totals = whole->program->totals;
    const Meshpb__Times *times =
        whole->metric->off == offsetof(Meshpb__Totals, running) ? totals->running : totals->queued;
    struct writer writer = *whole;
    uint64_t count = 0;

    if (!times)
        return;
    writer.suffix = "_bucket";
    for (size_t i = 0; i < times->n_buckets; i++) {
        char bound[32] = "+Inf";

        if (i < times->n_bounds_ns)
            snprintf(bound, sizeof bound, "%g", (double)times->bounds_ns[i] / 1e9);
        write_count(&writer, "le", bound, count += times->buckets[i]);
    }
    writer.suffix = "_sum";
    write_seconds(&writer, times->sum_ns);
    writer.suffix = "_count";
    write_count(&writer, NULL, NULL, count);
}

static void counters(const struct writer *writer)
{
    Meshpb__Value *const *list = writer->program->counters;

    for (size_t i = 0; i < writer->program->n_counters; i++)
        write_count(writer, "name", list[i]->name, list[i]->bits);
}

static const char *spell_for_prometheus(const char *number)
{
    if (strstr(number, "nan"))
        return "NaN";
    if (strstr(number, "inf"))
        return number[0] == '-' ? "-Inf" : "+Inf";
    return number;
}

static void fields(const struct writer *writer)
{
    char text[STATUS_VALUE_SIZE];

    for (size_t i = 0; i < writer->program->n_fields; i++) {
        const Meshpb__Value *field = writer->program->fields[i];

        write_sample(writer, "name", field->name,
                     spell_for_prometheus(status_format_value(text, field)),
                     status_value_json(field));
    }
}

#define PROGRAM(member) offsetof(Meshpb__Program, member), sizeof(((Meshpb__Program *)0)->member)
#define TOTALS(member)  offsetof(Meshpb__Totals, member), sizeof(((Meshpb__Totals *)0)->member)
#define PIPE(member)    offsetof(Meshpb__Pipe, member), sizeof(((Meshpb__Pipe *)0)->member)
#define REPLY(member)   offsetof(Meshpb__Reply, member), sizeof(((Meshpb__Reply *)0)->member)

static const struct metric of_programs[] = {
    {"meshvisor_program_state", "1 for the state that the program is in.", states, 0, 0},
    {"meshvisor_image_info", "Always 1. Its labels name the program's image.", image, 0, 0},
    {"meshvisor_image_on_trial", "1 while a new image has yet to answer a call.", program_count,
     PROGRAM(on_trial)},
    {"meshvisor_upgrades_failed_total", "Upgrades that were refused, failed or were undone.", total,
     TOTALS(failed_upgrades)},
    {"meshvisor_calls_total", "Callers' calls, by verdict.", verdicts, 0, 0},
    {"meshvisor_call_running_seconds", "How long the tasks of callers' calls ran.", histogram,
     offsetof(Meshpb__Totals, running), 0},
    {"meshvisor_call_queued_seconds", "How long those calls waited for a node.", histogram,
     offsetof(Meshpb__Totals, queued), 0},
    {"meshvisor_calls_done_total", "Calls and other tasks that have run to their end.", total,
     TOTALS(done)},
    {"meshvisor_calls_queued", "Calls that no node has started.", program_count, PROGRAM(queued)},
    {"meshvisor_longest_task_seconds", "The age of the oldest running task, or 0.", longest_task, 0,
     0},
    {"meshvisor_spawns_total", "Processes started.", total, TOTALS(spawns)},
    {"meshvisor_crashes_total", "Processes that crashed.", total, TOTALS(crashes)},
    {"meshvisor_crashes_by_cause_total", "The same, by cause.", causes, 0, 0},
    {"meshvisor_nodes", "Nodes that the program is to have.", program_count, PROGRAM(nodes)},
    {"meshvisor_nodes_online", "Nodes that are running.", program_count, PROGRAM(online)},
    {"meshvisor_busy_seconds_total", "Time that the first 32 nodes spent in tasks that ended.",
     seconds, TOTALS(busy_ns)},
    {"meshvisor_cpu_seconds_total", "Processor time of the worker processes.", seconds,
     TOTALS(cpu_ns)},
    {"meshvisor_resident_memory_bytes", "Sum of the worker processes' resident memory.", total,
     TOTALS(resident_bytes)},
    {"meshvisor_program_events_total", "The counters that the manifest names.", counters, 0, 0},
    {"meshvisor_program_field", "The fields that the manifest names.", fields, 0, 0},
    {"meshvisor_pipe_capacity_records", "Room in the program's inbox.", inbox_count, PIPE(room)},
    {"meshvisor_pipe_waiting_records", "Records in the inbox.", inbox_count, PIPE(waiting)},
    {"meshvisor_pipe_pushed_total", "Records pushed to the inbox.", inbox_count,
     PIPE(pushed_total)},
    {"meshvisor_pipe_full_total", "Pushes that found it full.", inbox_count, PIPE(full_total)},
    {"meshvisor_pipe_empty_total", "Pops that found it empty.", inbox_count, PIPE(empty_total)},
    {"meshvisor_pipe_skipped_total", "Pushes whose producer died.", inbox_count, PIPE(skipped)},
    {"meshvisor_pipe_dropped_total", "Records that were damaged, or whose consumer died.",
     inbox_count, PIPE(dropped)},
    {"meshvisor_log_lines_dropped_total", "Lines that the program's log could not take.",
     program_count, PROGRAM(log_lines_dropped)},
};

static const struct metric of_supervisor[] = {
    {"meshvisor_supervisor_log_lines_dropped_total",
     "Lines that the supervisor's own log could not take.", NULL, REPLY(log_lines_dropped)},
    {"meshvisor_crash_reports_dropped_total", "Crash reports that could not be stored.", NULL,
     REPLY(crash_reports_dropped)},
};

static const char *type_of(const struct metric *metric)
{
    if (metric->write == histogram)
        return "histogram";
    return strstr(metric->name, "_total") ? "counter" : "gauge";
}

static struct writer begin_metric(const struct metric *metric, json_t *all)
{
    struct writer writer = {.metric = metric, .suffix = "", .all = all};

    if (!all)
        printf("# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
               type_of(metric));
    else if (metric->write != histogram)
        series_json(&writer);
    return writer;
}

int run_metrics(struct invocation *in)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    int code = admin_request(in, &request, NULL, 0);

    if (code != EXIT_DONE)
        return code;
    const Meshpb__Reply *reply = in->link.reply;
    json_t *all = in->json ? json_object() : NULL;
    for (size_t i = 0; i < ARRAY_LEN(of_programs); i++) {
        struct writer writer = begin_metric(&of_programs[i], all);

        for (size_t j = 0; j < reply->n_programs; j++)
            if ((writer.program = reply->programs[j])->totals)
                of_programs[i].write(&writer);
    }
    for (size_t i = 0; i < ARRAY_LEN(of_supervisor); i++) {
        struct writer writer = begin_metric(&of_supervisor[i], all);

        write_count(&writer, NULL, NULL, number_in(&writer, reply));
    }
    if (all)
        print_json(all);
    return EXIT_DONE;
}
