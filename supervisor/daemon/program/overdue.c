#include "daemon/program/overdue.h"

#include "abi/clock.h"
#include "daemon/pool/worker.h"

#include <inttypes.h>

static void condemn_for(struct worker *worker, const struct running_call *call)
{
    const struct manifest *manifest = worker->program->installed->manifest;

    if (call->timer->overdue == OVERDUE_TASK_MS)
        worker_condemn(worker, CRASH_OVERDUE, "was killed after task_ms (%u ms)",
                       manifest->task_ms);
    else if (call->timer->overdue == OVERDUE_LIMIT)
        worker_condemn(worker, CRASH_PAST_LIMIT, "was killed after the call's limit (%u ms)",
                       call->limit_ms);
    else
        worker_condemn(worker, CRASH_ABANDONED,
                       "was killed cancel_ms (%u ms) after its caller gave up",
                       manifest->cancel_ms);
    worker->program->touched = true;
}

/* A node that is neither might yet take a call. The ticks are for one that never says. */
static bool all_are_halted_or_overdue(const struct worker *worker, uint32_t halted)
{
    return worker->idle_halt_ticks > 1 ||
           (worker->tasks == worker->overdue_tasks &&
            (uint64_t)worker->overdue_tasks + halted >= worker->node_count);
}

/* Counts its tasks, and returns the one that is most overdue, if any is. */
static const struct running_call *count_tasks(struct worker *worker,
                                              const struct running_calls *running)
{
    const struct running_call *worst = NULL;

    worker->tasks = worker->overdue_tasks = 0;
    for (const struct running_call *call = running->list; call < running->list + running->count;
         call++) {
        if (!worker_has_node(worker, call->node))
            continue;
        worker->tasks++;
        worker->overdue_tasks += call->timer->overdue != OVERDUE_NOT;
        if (call->timer->overdue > (worst ? worst->timer->overdue : OVERDUE_NOT))
            worst = call;
    }
    return worst;
}

static void expire_calls(const struct worker *worker, const struct running_calls *running)
{
    for (const struct running_call *call = running->list; call < running->list + running->count;
         call++)
        if (worker_has_node(worker, call->node) && call->timer->overdue == OVERDUE_LIMIT)
            running_expire(call, program_paths(worker->program));
}

static void deal_with(struct worker *worker, const struct running_calls *running, uint32_t halted)
{
    struct lifecycle *lc = &worker->pool->lifecycle;
    const struct running_call *worst = count_tasks(worker, running);
    bool is_halting = lc->members[worker->member].phase == PHASE_HALTING;

    if (!worst || worker->cause != CRASH_NONE || lc->members[worker->member].phase == PHASE_KILLED)
        return;
    if (worst->timer->overdue == OVERDUE_TASK_MS ||
        (is_halting && all_are_halted_or_overdue(worker, halted))) {
        condemn_for(worker, worst);
    } else if (is_halting) {
        /* With only idle nodes to wait for, the verdict will come soon, and name its report. */
        if (worker->tasks > worker->overdue_tasks)
            expire_calls(worker, running);
    } else {
        lifecycle_rerun(lc, worker->member);
        worker->program->touched = true;
    }
}

static void note_longest(struct program *program, const struct running_calls *running)
{
    const struct running_call *longest = NULL;

    for (const struct running_call *call = running->list; call < running->list + running->count;
         call++)
        if (!longest || call->timer->running_ns > longest->timer->running_ns)
            longest = call;
    program->longest_task_ms = longest ? longest->timer->running_ns / NS_PER_MS : 0;
    if (program->longest_task_ms > 0)
        running_describe(longest, program->longest_task, sizeof program->longest_task);
}

uint64_t overdue_step(struct program *program)
{
    struct running_calls running;
    uint32_t cursor = 0;

    program->longest_task_ms = 0;
    if (program->workers_running == 0)
        return CLOCK_NEVER;
    /* Before the look, or a node that ends its overdue task meanwhile would count twice. */
    uint32_t halted = mesh_mailbox_get(slot_control(program->slot), MESH_P_HALTED);
    uint64_t next = watchdog_look(&program->watchdog, &running, program_paths(program),
                                  program->installed->manifest);
    note_longest(program, &running);
    for (struct worker *worker; (worker = workers_next(program, &cursor));)
        if (worker->running && !worker->request.is_under_way) /* or it is dead already */
            deal_with(worker, &running, halted);
    return next;
}
