#include "admin/crash_groups.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    TOP_FRAMES = 3
};

struct span {
    const struct stack_frame *first, *end;
};

static bool is_named(const struct stack_frame *frame, const char *name)
{
    return frame->source.function && strcmp(frame->source.function, name) == 0;
}

static bool name_starts(const struct stack_frame *frame, const char *start)
{
    return frame->source.function && strncmp(frame->source.function, start, strlen(start)) == 0;
}

/* By name too, for what is inlined or linked statically. */
static bool is_library_code(const struct stack_frame *frame)
{
    return frame->is_runtime || name_starts(frame, "__") || name_starts(frame, "std::") ||
           is_named(frame, "raise") || is_named(frame, "gsignal") || is_named(frame, "abort");
}

static bool calls_tasks(const struct stack_frame *frame)
{
    return is_named(frame, "call_program") || is_named(frame, "mesh_sdk_run_task") ||
           is_named(frame, "run_offered_task");
}

/* All of them, if none is the program's own. */
static struct span own_frames(const struct frames *frames)
{
    struct span all = {frames->list, frames->list + frames->count}, own = {all.first, all.first};

    for (; own.end < all.end && !calls_tasks(own.end); own.end++)
        if (name_starts(own.end, "mesh_view_") || name_starts(own.end, "mesh_ctx_") ||
            (own.first == own.end && is_library_code(own.end)))
            own.first = own.end + 1;
    return own.first < own.end ? own : all;
}

/* A hang is caught, and a stack runs out, at any instruction of a function. */
static bool is_at_exact_place(const Meshpb__CrashReport *report)
{
    return strcmp(report->cause, "task_timeout") != 0 && strcmp(report->cause, "abandoned") != 0 &&
           report->backtrace && report->backtrace->n_frame_offsets < STACK_FRAMES;
}

/* The precise form has the line or the offset. */
static void describe_frame(char *out, size_t size, const struct stack_frame *frame, bool precisely)
{
    const struct source *source = &frame->source;

    if (source->function && source->file && source->line && precisely)
        snprintf(out, size, "%.140s (%.50s:%u)", source->function, basename(source->file),
                 source->line);
    else if (source->function)
        snprintf(out, size, "%.140s", source->function);
    else if (frame->module && precisely)
        snprintf(out, size, "%.140s+0x%" PRIx64, basename(frame->module), frame->offset);
    else
        snprintf(out, size, "%.140s", frame->module ? basename(frame->module) : "?");
}

static void describe_place(char *out, size_t size, struct span span, bool precisely)
{
    char text[208];

    out[0] = '\0';
    for (const struct stack_frame *frame = span.first;
         frame < span.end && frame - span.first < TOP_FRAMES; frame++) {
        bool is_top = frame == span.first;
        size_t len = strlen(out);

        if (frame->is_runtime && !span.first->is_runtime)
            break;
        /* A caller's line would split one bug in a helper into many. An offset is all there is. */
        describe_frame(text, sizeof text, frame,
                       is_top ? precisely && frame->module : !frame->source.function);
        snprintf(out + len, size - len, "%s%s", is_top ? "" : " < ", text);
    }
}

static void copy_as_line(char *out, size_t size, const char *text)
{
    text_escape(out, size, text, strlen(text));
}

static void describe(struct crash_group *group, const Meshpb__CrashReport *report,
                     const struct frames *frames)
{
    struct span span = own_frames(frames);
    char place[sizeof group->place];

    *group = (struct crash_group){.id = report->id, .time_ms = report->time_ms};
    copy_as_line(group->program, sizeof group->program, report->name);
    copy_as_line(group->message, sizeof group->message, report->message);
    describe_place(place, sizeof place, span, true);
    copy_as_line(group->place, sizeof group->place, place);
    describe_place(place, sizeof place, span, is_at_exact_place(report));
    snprintf(group->key, sizeof group->key, "%s %.32s %d %d %s", group->program, report->cause,
             report->signal, report->status, place);
}

static struct crash_group *find_or_add(struct crash_groups *groups, const char *key)
{
    for (size_t i = 0; i < groups->count; i++)
        if (strcmp(groups->list[i].key, key) == 0)
            return &groups->list[i];

    struct crash_group *list = reallocarray(groups->list, groups->count + 1, sizeof *list);
    if (!list)
        return NULL;
    groups->list = list;
    list[groups->count].count = 0;
    return &list[groups->count++];
}

void crash_groups_init(struct crash_groups *groups, const char *archive)
{
    *groups = (struct crash_groups){.namer = {.archive = archive, .skips_runtime = true}};
}

const struct crash_group *crash_groups_add(struct crash_groups *groups,
                                           const Meshpb__CrashReport *report)
{
    struct frames frames;
    struct crash_group latest;

    frames_name(&groups->namer, report, &frames);
    describe(&latest, report, &frames);
    struct crash_group *group = find_or_add(groups, latest.key);
    if (group) {
        latest.count = group->count + 1;
        *group = latest;
    }
    return group;
}

static int compare_groups(const void *a, const void *b)
{
    const struct crash_group *first = a, *second = b;

    if (first->count != second->count)
        return first->count > second->count ? -1 : 1;
    return (first->id > second->id) - (first->id < second->id);
}

void crash_groups_sort(struct crash_groups *groups)
{
    if (groups->count > 0)
        qsort(groups->list, groups->count, sizeof *groups->list, compare_groups);
}

void crash_groups_free(struct crash_groups *groups)
{
    frames_close_namer(&groups->namer);
    free(groups->list);
}
