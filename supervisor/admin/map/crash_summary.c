#include "admin/map/crash_summary.h"

#include "abi/clock.h"
#include "admin/print.h"
#include "base/record.h"

#include <inttypes.h>

enum {
    FETCH_MS = 1000,
    MOST_LINES = 10
};

void map_crash_summary_init(struct map_crash_summary *summary, const struct invocation *in)
{
    *summary = (struct map_crash_summary){.is_off = in->remote.url != NULL};
    crash_groups_init(&summary->groups, NULL);
}

void map_crash_summary_note(struct map_crash_summary *summary, struct invocation *in,
                            const mesh_reply *call)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    Meshpb__CrashReport *report = NULL;

    if (summary->is_off || call->crash_id == 0 || call->crash_id == summary->last_id ||
        call->status == MESH_CALL_INTERRUPTED)
        return;
    request.command = MESHPB__COMMAND__CRASH;
    request.cursor = summary->last_id = call->crash_id;
    request.detail = true;
    mesh_status status = admin_ask(in, &request, NULL, 0, clock_after_ms(FETCH_MS));
    if (status == MESH_CALL_OK)
        report = meshpb__crash_report__unpack(NULL, in->link.payload_len, in->link.payload);
    summary->is_off = status == MESH_CALL_DENIED;
    summary->missed += !report || !crash_groups_add(&summary->groups, report);
    record_free(report);
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "es";
}

static void print_group(const struct crash_group *group, const char *name, bool has_reports)
{
    char line[sizeof *group], hint[64] = "";

    if (has_reports)
        snprintf(hint, sizeof hint, "; see meshadm crashes --id %" PRIu64, group->id);
    snprintf(line, sizeof line, "%" PRIu64 " crash%s%s%s: %s%s", group->count, plural(group->count),
             group->place[0] ? " in " : "", group->place, group->message, hint);
    print_complaint(name, line);
}

void map_crash_summary_end(struct map_crash_summary *summary, const char *name, bool has_reports)
{
    struct crash_groups *groups = &summary->groups;
    uint64_t others = summary->missed;
    char line[64];

    crash_groups_sort(groups);
    for (size_t i = 0; i < groups->count; i++) {
        if (i < MOST_LINES)
            print_group(&groups->list[i], name, has_reports);
        else
            others += groups->list[i].count;
    }
    snprintf(line, sizeof line, "and %" PRIu64 " other crash%s", others, plural(others));
    if (groups->count > 0 && others > 0)
        print_complaint(name, line);
    crash_groups_free(groups);
}
