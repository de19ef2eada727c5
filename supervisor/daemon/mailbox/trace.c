#include "daemon/mailbox/trace.h"

#include "abi/clock.h"

#include <string.h>

#define LAP_NS (UINT64_C(1) << 32)

/* How far the order of records may differ from that of their times. */
#define DISORDER_NS (100 * NS_PER_MS)

static struct trace_record read_record(mesh_mailbox box, size_t at)
{
    return (struct trace_record){mesh_mailbox_get(box, at), mesh_mailbox_get(box, at + 4),
                                 mesh_mailbox_get(box, at + 8), mesh_mailbox_get(box, at + 12)};
}

static bool same_record(const struct trace_record *a, const struct trace_record *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

void trace_copy(struct trace_copy *copy, mesh_mailbox box, uint32_t slot)
{
    copy->slot = slot;
    copy->next = mesh_mailbox_get(box, mesh_prog_ctl(slot) + MESH_P_TRACE_N);
    for (uint32_t i = 0; i < MESH_TRACE_PER_PROG; i++) {
        struct trace_record first = read_record(box, mesh_trace_rec(slot, i));
        struct trace_record again = read_record(box, mesh_trace_rec(slot, i));

        /* One that is being written waits for the next look. */
        copy->records[i] = same_record(&first, &again) ? first : (struct trace_record){0};
    }
    copy->time = clock_now();
}

static const struct running_task *find_running(const struct running_tasks *running, uint32_t ticket,
                                               int node)
{
    for (const struct running_task *task = running->list; task < running->list + running->count;
         task++)
        if (task->ticket == ticket && (task->node == node || task->node == TRACE_SOME_NODE))
            return task;
    return NULL;
}

/* A task that was seen running began less than half a lap from when it was first seen. */
static uint64_t length_of(const struct traced_task *task, const struct running_task *seen)
{
    uint64_t length = (uint32_t)(task->record.end - task->record.start);
    uint64_t watched = seen && task->end > seen->since ? task->end - seen->since : 0;

    return watched > length ? length + (watched - length + LAP_NS / 2) / LAP_NS * LAP_NS : length;
}

/* It ended at the last time before `latest` that has the record's low bits. */
static void date(struct traced_task *task, const struct trace *trace, uint64_t latest)
{
    const struct trace_record *record = &task->record;
    const struct running_task *seen =
        find_running(&trace->running, record->ticket, (int)trace_node(record));
    uint32_t age = (uint32_t)latest - record->end;

    if (age > latest)
        return;
    task->end = latest - age;
    uint64_t length = length_of(task, seen);
    if (length > task->end)
        return;
    task->start = task->end - length;
    if (seen ? task->end + DISORDER_NS >= seen->since : task->start + DISORDER_NS >= trace->looked)
        task->as = TRACED_EXACTLY;
}

static void date_new_records(struct trace *trace, const struct trace_copy *copy)
{
    bool late = copy->time - trace->looked + DISORDER_NS >= LAP_NS;
    uint64_t latest = copy->time;

    /* Newest first, since after a late look only their order says which lap they are of. */
    for (uint32_t back = 1; back <= MESH_TRACE_PER_PROG; back++) {
        uint32_t i = (copy->next - back) % MESH_TRACE_PER_PROG;
        const struct trace_record *record = &copy->records[i];
        struct traced_task *task = &trace->tasks[i];

        if (same_record(record, &task->record) || same_record(record, &(struct trace_record){0}))
            continue;
        *task = (struct traced_task){.record = *record, .as = TRACED_GARBAGE};
        if ((record->who & 0xff) == copy->slot)
            date(task, trace, latest);
        if (late && task->as == TRACED_EXACTLY) {
            task->as = TRACED_ROUGHLY;
            latest = clock_earlier(latest, task->end + DISORDER_NS);
        }
    }
}

void trace_follow(struct trace *trace, uint64_t began, struct running_tasks *running,
                  const struct trace_copy *copy)
{
    date_new_records(trace, copy);
    for (struct running_task *task = running->list; task < running->list + running->count; task++) {
        const struct running_task *seen = find_running(&trace->running, task->ticket, task->node);

        task->since = seen ? seen->since : began;
    }
    memcpy(trace->running.list, running->list, running->count * sizeof *running->list);
    trace->running.count = running->count;
    trace->looked = began;
}
