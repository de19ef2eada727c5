/* crashes. */
#include "admin/crashes.h"

#include "admin/crash_groups.h"
#include "admin/print.h"
#include "base/array.h"
#include "base/date.h"
#include "base/record.h"

#include <inttypes.h>
#include <mesh/abi/trace.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define INDENT "              | "

enum {
    TRACE_LINES = 10
};

/* How a part of a report was kept. */
static const struct keeping {
    const char *name, *no_input, *no_view; /* the reasons are NULL if it is there */
} keepings[] = {
    [MESHPB__CRASH_KEEPING__ABSENT] = {"none", "the worker held no input that is known",
                                       "the worker had no view yet"},
    [MESHPB__CRASH_KEEPING__KEPT] = {"kept", NULL, NULL},
    [MESHPB__CRASH_KEEPING__KEPT_LATE] = {"kept_late", NULL, NULL},
    [MESHPB__CRASH_KEEPING__WITHHELD] = {"withheld", "crash_data = false kept the input out",
                                         "crash_data = false kept the view out"},
    [MESHPB__CRASH_KEEPING__OVER_LIMIT] = {"too_large", "the input was too large to keep",
                                           "the view was too large to keep"},
    [MESHPB__CRASH_KEEPING__OVER_BUDGET] = {"over_budget",
                                            "the input and image did not fit in --crash-mb",
                                            "the view and image did not fit in --crash-mb"},
    [MESHPB__CRASH_KEEPING__LOST] = {"lost", "the input could not be copied",
                                     "the view could not be copied"},
};

struct traced {
    uint32_t node, op, ticket, start_ns, duration_ns;
};

static const struct keeping *keeping_of(Meshpb__CrashKeeping keeping)
{
    return &keepings[(size_t)keeping < ARRAY_LEN(keepings) ? keeping : MESHPB__CRASH_KEEPING__LOST];
}

static const char *kind_name(const Meshpb__CrashInput *input)
{
    static const char *const names[] = {"task", "request", "policy", "init", "job"};

    return (size_t)input->kind < ARRAY_LEN(names) ? names[input->kind] : "unknown";
}

const char *crashes_why_no_replay(const Meshpb__CrashReport *report)
{
    const char *no_input = keeping_of(report->input_keeping)->no_input;

    return no_input ? no_input : keeping_of(report->view_keeping)->no_view;
}

bool crashes_parse_id(const char *text, uint64_t *id)
{
    size_t digits = strspn(text, "0123456789");

    *id = strtoull(text, NULL, 10);
    return digits <= 18 && text[digits] == '\0' && *id > 0;
}

int crashes_fetch(struct invocation *in, uint64_t id, Meshpb__CrashList **list)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.cursor = id;
    int code = admin_request(in, &request, NULL, 0);
    if (code != EXIT_DONE)
        return code;
    *list = meshpb__crash_list__unpack(NULL, in->link.payload_len, in->link.payload);
    if (*list && (id == 0 || (*list)->n_reports == 1))
        return EXIT_DONE;
    record_free(*list);
    admin_fail(in, MESH_CALL_FAILED, "the supervisor's reply cannot be parsed");
    return EXIT_REFUSED;
}

static size_t trace_length(const Meshpb__CrashReport *report)
{
    return report->trace.len / MESH_TRACE_BYTES;
}

static struct traced traced_at(const Meshpb__CrashReport *report, size_t i)
{
    uint32_t words[MESH_TRACE_BYTES / 4];

    memcpy(words, report->trace.data + i * MESH_TRACE_BYTES, sizeof words);
    return (struct traced){words[0] >> 8 & 0xff, words[0] >> 16, words[1], words[2],
                           words[3] - words[2]};
}

static json_t *trace_json(const Meshpb__CrashReport *report)
{
    json_t *list = json_array();

    for (size_t i = 0; i < trace_length(report); i++) {
        struct traced task = traced_at(report, i);

        json_array_append_new(list, json_pack("{s:I, s:I, s:I, s:I, s:I}", "ticket",
                                              (json_int_t)task.ticket, "node",
                                              (json_int_t)task.node, "op", (json_int_t)task.op,
                                              "start_ns", (json_int_t)task.start_ns, "duration_ns",
                                              (json_int_t)task.duration_ns));
    }
    return list;
}

static json_t *input_json(const Meshpb__CrashInput *input)
{
    if (!input)
        return json_null();
    return json_pack("{s:s, s:I, s:I, s:o, s:I, s:b, s:o*}", "kind", kind_name(input), "op",
                     (json_int_t)input->op, "arg", (json_int_t)input->arg, "seed",
                     json_sprintf("%016" PRIx64, input->seed), "request_bytes",
                     (json_int_t)input->request_bytes, "direct", input->on_page, "item",
                     input->kind == MESHPB__CRASH_INPUT__KIND__JOB ? print_json_u64(input->item)
                                                                   : NULL);
}

static json_t *fault_address_json(const Meshpb__Backtrace *backtrace)
{
    return backtrace && backtrace->has_fault_address ? print_json_u64(backtrace->fault_address)
                                                     : json_null();
}

static json_t *known_text(const char *text)
{
    return text[0] ? print_json_text(text) : json_null();
}

static json_t *caller_json(const Meshpb__Caller *caller)
{
    if (!caller)
        return json_null();
    return json_pack("{s:o, s:I}", "pid", caller->pid > 0 ? json_integer(caller->pid) : json_null(),
                     "uid", (json_int_t)caller->uid);
}

static json_t *report_json(const Meshpb__CrashReport *report)
{
    json_t *object = json_object();
    char date[DATE_SIZE];

    json_object_set_new(object, "id", print_json_u64(report->id));
    json_object_set_new(object, "program", print_json_text(report->name));
    json_object_set_new(object, "time", json_string(date_format(date, report->time_ms)));
    json_object_set_new(object, "cause", print_json_text(report->cause));
    json_object_set_new(object, "message", print_json_text(report->message));
    json_object_set_new(object, "pid", report->pid > 0 ? json_integer(report->pid) : json_null());
    json_object_set_new(object, "signal",
                        report->signal ? json_integer(report->signal) : json_null());
    json_object_set_new(object, "exit_status",
                        report->status >= 0 ? json_integer(report->status) : json_null());
    json_object_set_new(object, "in_a_row", print_json_u64(report->in_a_row));
    json_object_set_new(object, "image", json_sprintf("%016" PRIx64, report->identity));
    json_object_set_new(object, "image_hash",
                        report->image_hash ? json_sprintf("%016" PRIx64, report->image_hash)
                                           : json_null());
    json_object_set_new(object, "source", known_text(report->source));
    json_object_set_new(object, "caller", caller_json(report->caller));
    json_object_set_new(object, "input_sha256", known_text(report->input_sha256));
    json_object_set_new(object, "input", input_json(report->input));
    json_object_set_new(object, "input_state",
                        json_string(keeping_of(report->input_keeping)->name));
    json_object_set_new(object, "view_bytes", json_integer(report->view_bytes));
    json_object_set_new(object, "view_state", json_string(keeping_of(report->view_keeping)->name));
    json_object_set_new(object, "replayable", json_boolean(!crashes_why_no_replay(report)));
    json_object_set_new(object, "fault_address", fault_address_json(report->backtrace));
    return object;
}

static json_t *text_or_null(const char *text)
{
    return text ? print_json_text(text) : json_null();
}

static json_t *frames_json(const struct frames *frames)
{
    json_t *list = json_array();

    for (const struct stack_frame *frame = frames->list; frame < frames->list + frames->count;
         frame++) {
        const struct source *source = &frame->source;

        json_array_append_new(
            list, json_pack("{s:o, s:o, s:o, s:o, s:o, s:b}", "module", text_or_null(frame->module),
                            "offset", print_json_u64(frame->offset), "function",
                            text_or_null(source->function), "file", text_or_null(source->file),
                            "line", source->line ? json_integer(source->line) : json_null(),
                            "inlined", frame->is_inlined));
    }
    return list;
}

static json_t *full_json(const Meshpb__CrashReport *report, const struct frames *frames)
{
    json_t *object = report_json(report);

    json_object_set_new(object, "output", print_json_text(report->output));
    json_object_set_new(object, "earlier_output", print_json_text(report->earlier_output));
    json_object_set_new(object, "trace", trace_json(report));
    json_object_set_new(object, "backtrace", frames_json(frames));
    return object;
}

static void print_string(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    print_text(stdout, text, strlen(text), INDENT);
    fputs(after, stdout);
}

static void print_data(const Meshpb__CrashReport *report)
{
    const Meshpb__CrashInput *input = report->input;
    const char *no_input = keeping_of(report->input_keeping)->no_input;
    const char *no_view = keeping_of(report->view_keeping)->no_view;

    if (input && input->kind == MESHPB__CRASH_INPUT__KIND__JOB)
        printf("  input       job item %" PRIu64 "\n  seed        %016" PRIx64 "\n", input->item,
               input->seed);
    else if (input)
        printf("  input       %s with op %u, arg %u and %u bytes\n  seed        %016" PRIx64 "\n",
               kind_name(input), input->op, input->arg, input->request_bytes, input->seed);
    if (report->input_sha256[0])
        print_string("  sha256      ", report->input_sha256, "\n");
    if (no_input)
        printf("  %-11s %s\n", input ? "request" : "input", no_input);
    if (no_view)
        printf("  view        %s\n", no_view);
    else
        printf("  view        %u bytes%s\n", report->view_bytes,
               report->view_keeping == MESHPB__CRASH_KEEPING__KEPT_LATE
                   ? ", copied in part after the program had gone on"
                   : "");
}

static void print_backtrace(const Meshpb__Backtrace *backtrace, const struct frames *frames)
{
    if (!backtrace)
        return;
    if (backtrace->has_fault_address)
        printf("  address     0x%" PRIx64 "\n", backtrace->fault_address);
    for (size_t i = 0; i < frames->count; i++) {
        char frame[FRAMES_LONGEST_LINE];

        frames_describe(&frames->list[i], frame, sizeof frame);
        printf("  %-11s #%-2zu %s\n", i == 0 ? "backtrace" : "", i, frame);
    }
    if (backtrace->n_frame_offsets >= STACK_FRAMES)
        puts("              any outer frames were not recorded");
}

static void print_in_full(const Meshpb__CrashReport *report, const struct frames *frames)
{
    size_t count = trace_length(report), first = count > TRACE_LINES ? count - TRACE_LINES : 0;
    char date[DATE_SIZE];

    printf("crash %" PRIu64, report->id);
    print_string(" of ", report->name, "\n");
    printf("  time        %s\n", date_format(date, report->time_ms));
    print_string("  cause       ", report->cause, ": ");
    print_string("", report->message, "\n");
    printf("  in a row    %" PRIu64 "\n  image       %016" PRIx64 "\n", report->in_a_row,
           report->identity);
    if (report->image_hash != 0) {
        printf("  build       hash %016" PRIx64, report->image_hash);
        print_string(report->source[0] ? ", source " : "", report->source, "\n");
    }
    if (report->caller)
        printf("  caller      pid %d, uid %u\n", report->caller->pid, report->caller->uid);
    print_data(report);
    print_backtrace(report->backtrace, frames);
    if (report->earlier_output[0])
        print_string("  earlier     | ", report->earlier_output, "\n");
    if (report->output[0])
        print_string("  output      | ", report->output, "\n");
    for (size_t i = first; i < count; i++) {
        struct traced task = traced_at(report, i);

        printf("  %-11s task %u with op %u took %u ns on node %u\n", i == first ? "before it" : "",
               task.ticket, task.op, task.duration_ns, task.node);
    }
    if (!crashes_why_no_replay(report))
        printf("  run again   meshadm replay %" PRIu64 "\n", report->id);
}

static void show_one(const struct invocation *in, const Meshpb__CrashList *list)
{
    struct frame_namer namer = {.archive = list->folder};
    struct frames frames;

    frames_name(&namer, list->reports[0], &frames);
    if (in->json)
        print_json(full_json(list->reports[0], &frames));
    else
        print_in_full(list->reports[0], &frames);
    frames_close_namer(&namer);
}

static void print_groups(const Meshpb__CrashList *list)
{
    struct crash_groups groups;
    char date[DATE_SIZE];

    crash_groups_init(&groups, list->folder);
    for (size_t i = 0; i < list->n_reports; i++)
        crash_groups_add(&groups, list->reports[i]);
    crash_groups_sort(&groups);
    puts("COUNT LAST ID TIME                     NAME            PLACE AND CAUSE");
    for (size_t i = 0; i < groups.count; i++) {
        const struct crash_group *group = &groups.list[i];

        printf("%5" PRIu64 " %7" PRIu64 " %s %-15s %s%s%s\n", group->count, group->id,
               date_format(date, group->time_ms), group->program, group->place,
               group->place[0] ? ": " : "", group->message);
    }
    crash_groups_free(&groups);
}

static void print_table(const Meshpb__CrashList *list)
{
    char date[DATE_SIZE], start[128];

    puts("     ID TIME                     NAME            REPLAY CAUSE");
    for (size_t i = 0; i < list->n_reports; i++) {
        const Meshpb__CrashReport *report = list->reports[i];

        snprintf(start, sizeof start, "%7" PRIu64 " %s %-15s %-6s ", report->id,
                 date_format(date, report->time_ms), report->name,
                 crashes_why_no_replay(report) ? "no" : "yes");
        print_string("", start, "");
        print_string("", report->message, "\n");
    }
}

static void print_list(const struct invocation *in, const Meshpb__CrashList *list)
{
    (in->lists_all ? print_table : print_groups)(list);
    if (list->dropped > 0)
        printf("Reports dropped since the supervisor started: %" PRIu64 "\n", list->dropped);
}

static json_t *groups_json(const struct crash_groups *groups)
{
    json_t *list = json_array();

    for (size_t i = 0; i < groups->count; i++) {
        const struct crash_group *group = &groups->list[i];

        json_array_append_new(list, json_pack("{s:o, s:o, s:s, s:s?}", "count",
                                              print_json_u64(group->count), "last_id",
                                              print_json_u64(group->id), "program", group->program,
                                              "place", group->place[0] ? group->place : NULL));
    }
    return list;
}

static json_t *list_json(const Meshpb__CrashList *list)
{
    json_t *reports = json_array();
    struct crash_groups groups;

    crash_groups_init(&groups, list->folder);
    for (size_t i = 0; i < list->n_reports; i++) {
        const struct crash_group *group = crash_groups_add(&groups, list->reports[i]);
        json_t *item = report_json(list->reports[i]);

        json_object_set_new(item, "group", group ? json_integer(group - groups.list) : json_null());
        json_array_append_new(reports, item);
    }
    json_t *counted = groups_json(&groups);
    crash_groups_free(&groups);
    return json_pack("{s:o, s:o, s:o, s:o, s:o}", "crashes", reports, "groups", counted, "dropped",
                     print_json_u64(list->dropped), "bytes", print_json_u64(list->bytes),
                     "budget_bytes", print_json_u64(list->budget));
}

/* A long input takes several replies. */
static int fetch_part(struct invocation *in, const Meshpb__CrashReport *report,
                      struct buffer *bytes)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.cursor = report->id;
    request.crash_part = in->crash_part;
    while (bytes->len < bytes->limit) {
        request.crash_piece++;
        int code = admin_request(in, &request, NULL, 0);
        if (code != EXIT_DONE)
            return code;
        if (in->link.payload_len == 0 || in->link.payload_len > bytes->limit - bytes->len)
            return admin_fail(in, MESH_CALL_FAILED, "the stored bytes do not match their report");
        if (!buffer_append(bytes, in->link.payload, in->link.payload_len))
            return admin_fail(in, MESH_CALL_FAILED, "out of memory");
    }
    return EXIT_DONE;
}

static void print_bytes(const struct invocation *in, const char *bytes, size_t len)
{
    if (in->json) {
        print_json_with_output(json_pack("{s:s}", "status", "ok"), (const uint8_t *)bytes, len);
    } else if (isatty(STDOUT_FILENO)) {
        print_text(stdout, bytes, len, "");
        putchar('\n');
    } else {
        fwrite(bytes, 1, len, stdout);
    }
}

static int print_part(struct invocation *in, const Meshpb__CrashReport *report)
{
    bool is_view = in->crash_part == MESHPB__CRASH_PART__VIEW_BYTES;
    const char *missing = is_view ? keeping_of(report->view_keeping)->no_view
                                  : keeping_of(report->input_keeping)->no_input;
    uint32_t input_bytes = report->input ? report->input->request_bytes : 0;
    struct buffer bytes = {.limit = is_view ? report->view_bytes : input_bytes};

    if (missing)
        return admin_fail(in, MESH_CALL_FAILED, missing);
    int code = fetch_part(in, report, &bytes);
    if (code == EXIT_DONE)
        print_bytes(in, bytes.data ? bytes.data : "", bytes.len);
    buffer_free(&bytes);
    return code;
}

int run_crashes(struct invocation *in)
{
    Meshpb__CrashList *list;
    uint64_t id = 0;

    if (in->crash_id && !crashes_parse_id(in->crash_id, &id))
        return admin_usage(in, "--id takes a crash's number, not \"%s\"", in->crash_id);
    if (in->crash_part != MESHPB__CRASH_PART__REPORTS && id == 0)
        return admin_usage(in, "--input and --view need --id");
    if (in->lists_all && id != 0)
        return admin_usage(in, "give --all or --id, not both");
    int code = crashes_fetch(in, id, &list);
    if (code != EXIT_DONE)
        return code;

    if (in->crash_part != MESHPB__CRASH_PART__REPORTS)
        code = print_part(in, list->reports[0]);
    else if (id)
        show_one(in, list);
    else if (in->json)
        print_json(list_json(list));
    else
        print_list(in, list);
    record_free(list);
    return code;
}
