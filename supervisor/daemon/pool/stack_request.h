/*
 * Asking a process where its hung task is, just before it is killed. The kill comes with the
 * answer, or a few milliseconds later without one.
 */
#ifndef POOL_STACK_REQUEST_H
#define POOL_STACK_REQUEST_H

#include "abi/task_file.h"
#include "daemon/process/process.h"

/* Start from zero. */
struct stack_request {
    bool is_planned;
    uint32_t node;
    struct process *process;
    struct ev_loop *loop;
    ev_timer patience;
};

/* Says which node to ask about, when the time comes. */
void stack_request_plan(struct stack_request *request, uint32_t node);

/* In place of a kill. Tell its nodes to halt first, so that they claim nothing meanwhile. */
void stack_request_send(struct stack_request *request, struct process *process,
                        struct process_words *words, struct ev_loop *loop);

/* If one is under way, kills the process now. Call it too before the process is freed. */
void stack_request_finish(struct stack_request *request);

#endif
