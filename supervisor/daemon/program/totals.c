#include "daemon/program/totals.h"

#include "abi/clock.h"
#include "daemon/mailbox/inbox.h"
#include "daemon/program/program.h"

/* A wrap may be this many times the largest rise so far, or this small in any case. */
enum {
    SURGE = 16,
    SMALL_RISE = 1 << 24
};

/* Only the size of the step tells a word that wrapped from one that was zeroed. */
static bool could_have_risen(const struct total *total, uint32_t word, uint32_t rise)
{
    bool wrapped = word < total->seen;

    return rise <= INT32_MAX &&
           (!wrapped || rise <= SMALL_RISE || rise <= (uint64_t)SURGE * total->pace);
}

void total_follow(struct total *total, uint32_t word)
{
    uint32_t rise = word - (uint32_t)total->seen;

    if (could_have_risen(total, word, rise)) {
        total->sum += rise;
        total->pace = rise > total->pace ? rise : total->pace;
    }
    total->seen = word;
}

void total_follow64(struct total *total, uint64_t word, uint64_t most)
{
    if (word >= total->seen && most >= total->sum && word - total->seen <= most - total->sum)
        total->sum += word - total->seen;
    total->seen = word;
}

void totals_start(struct program *program)
{
    program->totals.began = program->totals.trace.looked = clock_now();
}

static void take_word(struct total *total, uint32_t word, bool believed)
{
    if (believed)
        total_follow(total, word);
    else
        total->seen = word; /* it did not come about by counting */
}

/* Whatever ran over the counters is likely to have hit their neighbours, or the host's words. */
static void follow_counters(struct totals *totals, const struct slot *slot)
{
    mesh_mailbox control = slot_control(slot);
    uint32_t words[MESH_COUNTERS];

    for (size_t i = 0; i < MESH_COUNTERS; i++)
        words[i] = mesh_mailbox_get(control, MESH_P_COUNTERS + 4 * i);
    uint64_t fences = (uint64_t)mesh_mailbox_get(control, MESH_P_COUNTERS - 4) << 32 |
                      mesh_mailbox_get(control, MESH_P_COUNTERS + sizeof words);
    bool sound = fences == totals->fences && slot_intact(slot);

    for (size_t i = 0; i < MESH_COUNTERS; i++)
        take_word(&totals->counters[i], words[i], sound);
    totals->fences = fences;
}

static void look_at_inbox(struct program *program, bool believed)
{
    static const size_t words[INBOX_COUNTS] = {[INBOX_PUSHED] = MESH_PIPE_PI_HEAD,
                                               [INBOX_FULL] = MESH_PIPE_PI_FULL,
                                               [INBOX_EMPTY] = MESH_PIPE_PI_EMPTY};
    struct inbox inbox;
    bool exists = inbox_find(program->slot, &inbox);

    for (size_t i = 0; i < INBOX_COUNTS; i++)
        take_word(&program->totals.inbox[i], exists ? mesh_inbox_word(&inbox, 0, words[i]) : 0,
                  exists && believed);
}

/* A busy ring can look impossible for a moment. */
static bool inbox_is_sound(const struct slot *slot)
{
    struct inbox inbox;
    uint32_t tail;

    for (int tries = 0; tries < 8 && inbox_find(slot, &inbox); tries++)
        if (mesh_inbox_examine(&inbox, 0, &tail) != RING_IMPOSSIBLE)
            return true;
    return false;
}

/* A damaged one is left alone until it has been cleared. */
static void follow_inbox(struct program *program)
{
    if (program->totals.has_stepped && !program->slot->care.held && inbox_is_sound(program->slot))
        look_at_inbox(program, true);
}

void totals_skip_inbox(struct program *program)
{
    look_at_inbox(program, false);
}

/* An inbox is written only under a hold, which moves the epoch; or before the first step. */
void totals_before_view_changes(struct program *program)
{
    program->totals.inbox_was_open = program->totals.has_stepped && !program->slot->care.held;
    program->totals.pipe_epoch = program->host->mailbox.header[WORD(MESH_H_PIPE_EPOCH)];
    if (program->other || !TAILQ_EMPTY(&program->exclusive.works) ||
        pool_view_state(program->installed) == VIEW_STALE)
        follow_inbox(program);
}

void totals_after_view_changes(struct program *program)
{
    program->totals.has_stepped = true;
    if (!program->totals.inbox_was_open || program->slot->care.held ||
        program->totals.pipe_epoch != program->host->mailbox.header[WORD(MESH_H_PIPE_EPOCH)])
        totals_skip_inbox(program);
}

/* No node can have been busy for longer than `age`, or have done a task in each nanosecond. */
static void follow_nodes(struct totals *totals, const struct slot *slot, uint64_t age)
{
    for (uint32_t node = 0; node < MESH_PROG_MAX_NODES; node++) {
        mesh_mailbox record = {slot_box(slot).base + mesh_node_rec(slot->index, node)};
        struct total *busy = &totals->busy_ns[node];
        uint64_t word = mesh_mailbox_get64(record, MESH_N_BUSY_NS);
        bool sound = word >= busy->seen && word - busy->seen <= age;

        total_follow64(busy, word, age);
        take_word(&totals->tasks[node], mesh_mailbox_get(record, MESH_N_TASKS), sound);
    }
}

static void follow_trace(struct program *program, uint64_t now)
{
    struct running_calls calls;
    struct running_tasks tasks;
    struct trace_copy copy;

    running_list(&calls, program_paths(program));
    for (tasks.count = 0; tasks.count < calls.count; tasks.count++) {
        const struct running_call *call = &calls.list[tasks.count];

        tasks.list[tasks.count] = (struct running_task){
            .ticket = call->ticket, .node = call->node < 0 ? TRACE_SOME_NODE : call->node};
    }
    trace_copy(&copy, slot_box(program->slot), program->slot->index);
    trace_follow(&program->totals.trace, now, &tasks, &copy);
}

void totals_follow(struct program *program)
{
    struct totals *totals = &program->totals;
    uint64_t now = clock_now();
    uint64_t age = now - totals->began + NS_PER_S; /* nodes go on while we look */

    follow_counters(totals, program->slot);
    follow_inbox(program);
    follow_nodes(totals, program->slot, age);
    follow_trace(program, now);
    usage_follow(&totals->usage, program);
}
