/* The ops on pipes that both test workers run. Like ops.c, it uses nothing of the project's. */
#include "ops.h"

#include <stdlib.h>
#include <string.h>

#define R_BAD_OP 0xffffffff

enum {
    PUSH_OK = 1,
    RECORDS_PER_TASK = 500
};

/* All but the first two words follow from those, so a torn record shows. */
struct record {
    uint32_t words[RECORD_BYTES / 4];
};

static struct record make_record(uint32_t sender, uint32_t number)
{
    struct record record = {{sender, number}};

    for (uint32_t i = 2; i < RECORD_BYTES / 4; i++)
        record.words[i] = (number + i) * 2654435761U + sender;
    return record;
}

static bool is_whole(const struct record *record)
{
    struct record right = make_record(record->words[0], record->words[1]);

    return memcmp(record, &right, sizeof right) == 0;
}

static uint32_t push(const struct task *task, uint32_t slot, uint32_t number, uint32_t len)
{
    struct record record = make_record(task_slot(task), number);

    return (uint32_t)(task_push(task, slot, &record, len) + PUSH_CODE_OFFSET);
}

static uint32_t pop(const struct task *task, uint32_t len)
{
    struct record record;

    if (!task_pop(task, &record, len))
        return REFUSED;
    return is_whole(&record) ? record.words[1] : TORN;
}

static void pump(const struct task *task, uint32_t slot)
{
    for (int i = 0; i < RECORDS_PER_TASK && task_load(task, VIEW_NUMBERED) < MOST_PUMPED - 64;
         i++) {
        uint32_t number = task_add(task, VIEW_NUMBERED, 1);

        if (push(task, slot, number, RECORD_BYTES) != PUSH_OK + PUSH_CODE_OFFSET)
            break;
        task_add(task, VIEW_SENT, 1);
    }
}

/* It keeps a bit for each number of each sender, from VIEW_SEEN on. */
static void drain(const struct task *task)
{
    struct record record;

    for (int i = 0; i < 4 * RECORDS_PER_TASK && task_pop(task, &record, RECORD_BYTES); i++) {
        uint32_t bit = record.words[0] % MOST_SENDERS * MOST_PUMPED + record.words[1];

        if (!is_whole(&record) ||
            task_add(task, VIEW_SEEN + bit / 32 * 4, 1U << bit % 32) >> bit % 32 & 1)
            task_add(task, VIEW_WRONG, 1);
        task_add(task, VIEW_RECEIVED, 1);
    }
}

void pipe_ops_flow(const struct task *task)
{
    const char *target = getenv("PUMP_TO");

    if (target)
        pump(task, (uint32_t)strtoul(target, NULL, 10));
    if (getenv("DRAIN"))
        drain(task);
}

uint32_t pipe_ops_run(const struct task *task, uint32_t op, uint32_t arg)
{
    uint32_t len;

    switch (op) {
    case OP_PUSH:
        return push(task, arg_high(arg), arg_low(arg), RECORD_BYTES);
    case OP_PUSH_SHORT:
        return push(task, arg, 0, RECORD_BYTES - 4);
    case OP_POP:
        return pop(task, RECORD_BYTES - arg);
    case OP_PIPE_LEN:
        return task_pipe_len(task, arg, &len) ? len : REFUSED;
    default:
        return R_BAD_OP;
    }
}
