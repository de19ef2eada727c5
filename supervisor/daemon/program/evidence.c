#include "daemon/program/evidence.h"

#include "abi/clock.h"
#include "base/array.h"
#include "daemon/calls/culprit.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#define KEEPING(how) MESHPB__CRASH_KEEPING__##how

/* A restart waits for the start of a view. The rest follows it in slices, with pauses between. */
#define RESTART_SECONDS 0.002
#define PAUSE_SECONDS   0.001
enum {
    FIRST_SLICE_BYTES = 128 * 1024,
    SLICE_BYTES = 256 * 1024
};

struct view_copy {
    struct draft *report;
    const struct host *host;
    const struct slot *slot;
    uint64_t unloads;
    off_t start, next; /* in the mailbox */
    ev_timer pause;
};

/* Not from a mapping, where reading a hole would fill it. */
static bool read_exactly(int fd, uint8_t *out, size_t len, off_t off)
{
    return pread(fd, out, len, off) == (ssize_t)len;
}

static void copy_trace(struct draft *report, const struct slot *slot)
{
    uint32_t next = mesh_mailbox_get(slot_control(slot), MESH_P_TRACE_N);
    uint32_t count = next < MESH_TRACE_PER_PROG ? next : MESH_TRACE_PER_PROG;

    for (uint32_t i = 0; i < count; i++)
        mesh_mailbox_read(slot_box(slot), mesh_trace_rec(slot->index, next - count + i),
                          report->trace + MESH_TRACE_BYTES * i, MESH_TRACE_BYTES);
    report->facts.trace = (ProtobufCBinaryData){MESH_TRACE_BYTES * count, report->trace};
}

static struct request_source source_of(const struct culprit *culprit)
{
    return (struct request_source){culprit->body, culprit->fd, culprit->area_off, culprit->len};
}

bool evidence_copy_ahead(struct worker *worker, const struct running_call *call,
                         void (*done)(struct request_copy *copy))
{
    struct culprit culprit = culprit_read(call, program_paths(program_of(worker)));

    return !culprit.is_lost &&
           request_copy_ahead(&worker->request, &worker->pool->home.host->reports,
                              source_of(&culprit), done);
}

/* A replay has no caller to give up, so it ends the task after as long as it ran here. */
static uint32_t limit_for_replay(const struct running_call *call)
{
    if (call->timer->overdue != OVERDUE_ABANDONED)
        return call->limit_ms;
    return (uint32_t)clock_earlier(call->timer->running_ns / NS_PER_MS, UINT32_MAX);
}

static void copy_input(struct draft *report, struct worker *worker, const struct running_call *call)
{
    static const Meshpb__CrashInput__Kind kinds[] = {
        [CALL_TASK] = MESHPB__CRASH_INPUT__KIND__TASK,
        [CALL_REQUEST] = MESHPB__CRASH_INPUT__KIND__REQUEST,
        [CALL_JOB] = MESHPB__CRASH_INPUT__KIND__JOB,
        [CALL_POLICY] = MESHPB__CRASH_INPUT__KIND__POLICY,
        [CALL_INIT] = MESHPB__CRASH_INPUT__KIND__INIT,
    };
    struct culprit culprit = culprit_read(call, program_paths(program_of(worker)));
    Meshpb__CrashInput *input = report->facts.input = &report->input;

    if (culprit.caller.is_known)
        report->facts.caller = &report->caller;
    report->caller.pid = culprit.caller.pid;
    report->caller.uid = culprit.caller.uid;
    input->kind = kinds[call->kind];
    input->op = call->op;
    input->arg = call->arg;
    input->item = call->item;
    input->limit_ms = limit_for_replay(call);
    input->seed = culprit.seed;
    input->request_bytes = culprit.len;
    input->on_page = call->on_page;
    input->result_only = culprit.result_only;
    report->facts.input_keeping =
        culprit.is_lost ? KEEPING(LOST)
                        : request_copy_keep(&worker->request, report, source_of(&culprit));
}

/* The mapping stays until the report is freed. */
static void lose_view(struct draft *report)
{
    report->data.view.len = 0;
    report->facts.view_keeping = KEEPING(LOST);
}

/*
 * Copies up to `*room` bytes, and passes over holes. Returns whether more is to come. Workers share
 * the offset that lseek moves, but they only map the file.
 */
static bool copy_slice(struct view_copy *copy, size_t *room)
{
    int fd = copy->slot->segment->fd;
    off_t end = copy->start + copy->report->facts.view_bytes;

    while (copy->next < end) {
        off_t from = lseek(fd, copy->next, SEEK_DATA);

        if (from >= end || (from < 0 && errno == ENXIO))
            break;
        if (*room == 0)
            return true;
        off_t hole = from < 0 ? -1 : lseek(fd, from, SEEK_HOLE);
        size_t len = (size_t)((hole < end ? hole : end) - from);
        len = len < *room ? len : *room;
        /* A worker that punches holes as we look could otherwise keep us here. */
        if (hole <= from ||
            !read_exactly(fd, copy->report->data.view.data + (from - copy->start), len, from)) {
            lose_view(copy->report);
            break;
        }
        *room -= len;
        copy->next = from + (off_t)len;
    }
    return false;
}

static off_t view_start(const struct slot *slot)
{
    return slot_view(slot).base - slot_box(slot).base;
}

static void on_pause_over(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct view_copy *copy = CONTAINER_OF(watcher, struct view_copy, pause);
    size_t room = SLICE_BYTES;

    (void)events;
    /* After an unload or an upgrade the bytes may be another program's. */
    if (copy->host->unloads != copy->unloads || view_start(copy->slot) != copy->start ||
        copy->slot->manifest->view_bytes != copy->report->facts.view_bytes)
        lose_view(copy->report);
    else if (copy_slice(copy, &room))
        return;
    ev_timer_stop(loop, watcher);
    reports_submit(copy->report);
    free(copy);
}

static bool go_on_later(const struct view_copy *begun)
{
    struct view_copy *copy = malloc(sizeof *copy);

    if (!copy) {
        lose_view(begun->report);
        return false;
    }
    *copy = *begun;
    copy->report->facts.view_keeping = KEEPING(KEPT_LATE);
    ev_timer_init(&copy->pause, on_pause_over, RESTART_SECONDS, PAUSE_SECONDS);
    ev_timer_start(copy->host->loop, &copy->pause);
    return true;
}

/* Returns whether it goes on later, and then submits the report itself. */
static bool copy_view(struct draft *report, const struct program *program)
{
    size_t len = report->facts.view_bytes;
    struct view_copy copy = {.report = report,
                             .host = program->host,
                             .slot = program->slot,
                             .unloads = program->host->unloads,
                             .start = view_start(program->slot),
                             .next = view_start(program->slot)};
    /* A view that is about to be zeroed cannot wait, and without a restart there is no hurry. */
    bool at_once = pool_view_state(program->installed) == VIEW_STALE || !program_is_active(program);
    size_t allowed = at_once ? len : FIRST_SLICE_BYTES, room = allowed;

    report->facts.view_keeping = KEEPING(KEPT);
    if (len == 0)
        return false;
    /* Not calloc, which may clear every page. Here the holes cost nothing. */
    void *bytes = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED) {
        lose_view(report);
        return false;
    }
    madvise(bytes, len, MADV_NOHUGEPAGE);
    report->data.view = (ProtobufCBinaryData){len, bytes};
    bool has_more = copy_slice(&copy, &room);
    reports_weigh(report, has_more ? len : allowed - room);
    return has_more && go_on_later(&copy);
}

/* During an upgrade the slot may have the other image's. */
static bool had_the_view(const struct worker *worker)
{
    const struct program *program = program_of(worker);

    return (worker->running || worker->pool == program->installed) &&
           worker->pool->manifest->view_bytes == program->slot->manifest->view_bytes;
}

static bool can_be_replayed(const struct draft *report)
{
    uint64_t bytes = report->image->folder.code_bytes + report->data.request.len;

    return report->facts.input_keeping == KEEPING(KEPT) &&
           bytes < report->entry.reports->archive.budget &&
           (report->facts.view_keeping == KEEPING(KEPT) ||
            report->facts.view_keeping == KEEPING(KEPT_LATE));
}

bool evidence_collect(struct worker *worker, const struct crash *crash,
                      const struct running_call *culprit)
{
    const struct pool *pool = worker->pool;
    struct program *program = program_of(worker);
    struct draft *report = reports_begin(&program->host->reports, crash, pool->image);
    bool goes_on = false;

    if (!report)
        return false;
    report->facts.in_a_row = pool->lifecycle.crashes_in_a_row;
    report->facts.nodes = pool->nodes;
    report->facts.plain = worker->was_ready && !worker->extended;
    report->facts.view_bytes = pool->manifest->view_bytes;
    copy_trace(report, program->slot);
    report->withholds = !pool->manifest->crash_data;
    if (culprit)
        copy_input(report, worker, culprit);
    if (report->withholds)
        report->facts.view_keeping = KEEPING(WITHHELD);
    else
        goes_on = had_the_view(worker) && copy_view(report, program);

    bool replayable = can_be_replayed(report);
    if (!goes_on)
        reports_submit(report);
    return replayable;
}
