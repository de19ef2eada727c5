/* A piece of work for a program, how it looks while it runs, and the one verdict that it gets. */
#ifndef CALLS_CALL_H
#define CALLS_CALL_H

#include "abi/task_file.h"
#include "daemon/crash/crash.h"
#include "proto/control.pb-c.h"

#include <sys/queue.h>

enum call_kind {
    CALL_TASK,    /* a caller's */
    CALL_REQUEST, /* a caller's, with a body for the request window */
    CALL_JOB,     /* a caller's item */
    CALL_POLICY,
    CALL_INIT,
};

/* Its pointers last only until `answer` returns. */
struct verdict {
    Meshpb__Status status;
    bool started; /* false only if it certainly never ran */
    uint32_t result;
    uint32_t tries; /* used so far, if it has MOVED */
    const uint8_t *data;
    size_t len;
    const uint8_t *job_out; /* an item's record; `data` is its job_payload */
    size_t job_out_len;
    const char *message;       /* unless it is OK */
    const struct crash *crash; /* if one was the reason */
    const char *preface;       /* to the crash's message, or NULL */
};

/* For a gate of abi/pages.h that refuses. */
struct verdict verdict_at_gate(uint32_t gate);

/* What to tell the caller. A crash's last lines of output are for administrators only. */
void verdict_describe(const struct verdict *verdict, bool with_output, char *out, size_t size);

/* Who made a call, as the kernel told us when they connected. */
struct caller {
    bool is_known;
    pid_t pid;
    uid_t uid;
};

/* Embedded in its owner, who keeps it and its body until it is answered or abandoned. */
struct call {
    enum call_kind kind;
    uint32_t op, arg;
    uint64_t item; /* of a job; `arg` is its low half */
    const uint8_t *body;
    size_t len;
    uint32_t limit_ms; /* for its task, or 0 */
    bool result_only;  /* a task whose op is OP_REQ: it needs the window, and wants no response */
    bool yields;       /* a request that lets others go first, as every job item does */
    struct caller caller;
    void (*answer)(struct call *call, const struct verdict *verdict);

    /* The dispatcher's. */
    bool on_ring, retried;
    uint32_t ticket;
    uint32_t tries; /* its owner may start this above 0 */
    uint64_t seed, submitted;
    TAILQ_ENTRY(call) link;
};

static inline bool call_is_a_callers(enum call_kind kind)
{
    return kind == CALL_TASK || kind == CALL_REQUEST || kind == CALL_JOB;
}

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
    uint32_t task_ms; /* as it was when the task was first seen */
    uint64_t running_ns, unwanted_ns;
    enum overdue overdue;
};

/* One that a node has taken up, on a page or the ring. True until the loop changes anything. */
struct running_call {
    int node; /* negative in a plain worker, which does not say */
    enum call_kind kind;
    uint32_t ticket, op, arg;
    uint64_t item; /* of a job */

    uint32_t limit_ms; /* or 0 */
    uint64_t started;  /* by its node's word, or 0 */
    bool is_wanted;
    bool has_emitted;
    bool is_held_up; /* by a caller who is slow to read its stream */
    bool is_guess;   /* the ring is damaged, so it may not be running at all */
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

/* What a sandboxed program has done in a tick, by more than its workers' word. */
struct audit {
    uint64_t answerers[TASK_FILE_NODES / 64]; /* a bit for each node that has ended a call */
    bool calls_wait;                          /* one has been there for the taking all along */
};

struct running_calls {
    size_t count;
    struct running_call list[TASK_FILE_NODES + MESH_PROG_RING];
};

#endif
