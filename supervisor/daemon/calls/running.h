/*
 * A program's running calls, on pages and on the ring, and what a death does to them.
 *
 * Both paths are listed in one form, so that blame, timing and `persist` need not tell them apart.
 * The list is read from the nodes' words and the ring, and so needs no help from a hung node.
 */
#ifndef CALLS_RUNNING_H
#define CALLS_RUNNING_H

#include "daemon/calls/direct.h"
#include "daemon/calls/dispatch.h"

/* The two ways by which calls reach the nodes that run now. */
struct paths {
    struct direct *direct;
    struct dispatch *dispatch;
};

void running_list(struct running_calls *running, struct paths paths);

/* As messages name it: "request 3, with arg 0". */
void running_describe(const struct running_call *call, char *out, size_t size);

/* The call that a process died on, preferring a caller's; or NULL. */
const struct running_call *running_find_culprit(const struct running_calls *running,
                                                const struct death *death);

/* Answers the calls that a dead process held, or queues them again. */
void running_settle(const struct running_calls *running, struct paths paths,
                    const struct death *death);

/* These two are for a sandboxed program's tick. */
struct audit running_audit(struct paths paths);

/* A ticket in the name of a node that does not run would wait for ever, so it is damage. */
void running_check_owners(const struct running_calls *running, struct paths paths);

/* Tells a caller that its call has passed its limit, while the task still runs. */
void running_expire(const struct running_call *call, struct paths paths);

#endif
