/*
 * A slot's latest tasks, with whole times.
 *
 * A trace record has only the low 32 bits of its times, which come round every 4.29 s. So we look
 * at the ring more often than that. A record that has changed ended since the last look, which
 * dates its end. If it began before that look we saw it running then, which dates its start. A
 * record that fits neither is torn or garbage.
 */
#ifndef MAILBOX_TRACE_H
#define MAILBOX_TRACE_H

#include "abi/task_file.h"

#include <mesh/abi/trace.h>
#include <mesh/mailbox.h>

enum {
    TRACE_MOST_RUNNING = TASK_FILE_NODES + MESH_PROG_RING,
    TRACE_SOME_NODE = -1
};

struct running_tasks {
    struct running_task {
        uint32_t ticket;
        int node;       /* or TRACE_SOME_NODE, since a plain worker does not say */
        uint64_t since; /* when it was first seen */
    } list[TRACE_MOST_RUNNING];
    size_t count;
};

struct trace_record {
    uint32_t who, ticket, start, end;
};

struct traced_task {
    struct trace_record record;
    enum {
        TRACED_NOTHING,
        TRACED_GARBAGE,
        TRACED_EXACTLY,
        TRACED_ROUGHLY /* we looked too late, so its times may be out by multiples of 2^32 ns */
    } as;
    uint64_t start, end;
};

/* Start from zero, but for `looked`. */
struct trace {
    struct traced_task tasks[MESH_TRACE_PER_PROG];
    struct running_tasks running;
    uint64_t looked;
};

/* The ring as it was at one time. */
struct trace_copy {
    struct trace_record records[MESH_TRACE_PER_PROG];
    uint32_t slot, next;
    uint64_t time;
};

void trace_copy(struct trace_copy *copy, mesh_mailbox box, uint32_t slot);

/* `running` was gathered after `began`, and before the copy. Its `since` need not be set. */
void trace_follow(struct trace *trace, uint64_t began, struct running_tasks *running,
                  const struct trace_copy *copy);

/* In place of a look, when no task can have run since the last. */
static inline void trace_note_stillness(struct trace *trace, uint64_t now)
{
    trace->looked = now;
}

static inline uint32_t trace_node(const struct trace_record *record)
{
    return record->who >> 8 & 0xff;
}

static inline uint32_t trace_op(const struct trace_record *record)
{
    return record->who >> 16;
}

#endif
