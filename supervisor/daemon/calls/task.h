/* A call that a node has taken up, described alike whether it came on a page or on the ring. */
#ifndef CALLS_TASK_H
#define CALLS_TASK_H

#include "abi/task_file.h"
#include "daemon/calls/call.h"

/* Why a task must end, from the mildest reason up. */
enum overdue {
    OVERDUE_NOT,
    OVERDUE_ABANDONED, /* cancel_ms have passed since anyone wanted it */
    OVERDUE_LIMIT,     /* its call's own */
    OVERDUE_TASK_MS,
};

/* One for each running task. Start from zero. */
struct task_timer {
    bool seen, was_unwanted;
    uint64_t running_ns, unwanted_ns;
    enum overdue overdue;
};

/* It is true only until the loop next changes anything. */
struct running_call {
    int node; /* negative in a plain worker, which does not say */
    enum call_kind kind;
    uint32_t ticket, op, arg;
    uint64_t item; /* of a job */

    uint32_t limit_ms; /* or 0 */
    uint64_t started;  /* by its node's word, or 0 */
    bool is_wanted;
    bool is_guess; /* the ring is damaged, so it may not be running at all */
    struct task_timer *timer;

    bool on_page;
    struct page *page; /* NULL if that no longer says that this node has it */
    uint32_t index;
    uint64_t state;
};

/* A process's words in the task file, and the nodes that it runs. */
struct node_range {
    uint32_t process, first, count;
};

/* A plain worker does not say which node has a call, and is the only process of its program. */
static inline bool nodes_hold(struct node_range nodes, const struct running_call *call)
{
    return call->node < 0 || (uint32_t)call->node - nodes.first < nodes.count;
}

struct running_calls {
    size_t count;
    struct running_call list[TASK_FILE_NODES + MESH_PROG_RING];
};

#endif
