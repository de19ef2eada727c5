#include "daemon/pool/stack_request.h"

#include "abi/stack_lines.h"
#include "base/array.h"

/* An answer takes microseconds. The rest is for a thread that has to wait for a CPU. */
#define PATIENCE_SECONDS 0.010

void stack_request_plan(struct stack_request *request, uint32_t node)
{
    request->is_planned = true;
    request->node = node;
}

void stack_request_finish(struct stack_request *request)
{
    if (!request->process)
        return;
    ev_timer_stop(request->loop, &request->patience);
    process_signal(request->process, SIGKILL);
    /* Only now, or it might exit before it is killed. */
    process_close_commands(request->process);
    request->process = NULL;
}

static void on_no_answer(struct ev_loop *loop, ev_timer *watcher, int events)
{
    (void)loop, (void)events;
    stack_request_finish(CONTAINER_OF(watcher, struct stack_request, patience));
}

void stack_request_send(struct stack_request *request, struct process *process,
                        struct process_words *words, struct ev_loop *loop)
{
    request->is_planned = false;
    request->process = process;
    request->loop = loop;
    STORE_ORDERED(&words->stack_wanted, request->node + 1);
    /* To the group, since the worker may be a wrapper's child. It finds the thread itself. */
    process_signal(process, STACK_SIGNAL);
    ev_now_update(loop);
    ev_timer_init(&request->patience, on_no_answer, PATIENCE_SECONDS, 0);
    ev_timer_start(loop, &request->patience);
}
