#include "daemon/program/overdue.h"

#include "abi/clock.h"

static void condemn_for(struct worker *worker, const struct running_call *call)
{
    const struct manifest *manifest = program_of(worker)->installed->manifest;

    worker_note_hang(worker, call->node);
    if (call->timer->overdue == OVERDUE_TASK_MS)
        worker_condemn(worker, CRASH_OVERDUE, "was killed after task_ms (%u ms)",
                       call->timer->task_ms);
    else if (call->timer->overdue == OVERDUE_LIMIT)
        worker_condemn(worker, CRASH_PAST_LIMIT, "was killed after the call's limit (%u ms)",
                       call->limit_ms);
    else
        worker_condemn(worker, CRASH_ABANDONED,
                       "was killed cancel_ms (%u ms) after its caller gave up",
                       manifest->cancel_ms);
    program_touch(program_of(worker));
}

/* A node that is neither might yet take a call. The ticks are for one that never says. */
static bool all_are_halted_or_overdue(const struct worker *worker, uint32_t halted)
{
    return worker->idle_halt_ticks > 1 ||
           (worker->tasks == worker->overdue_tasks &&
            (uint64_t)worker->overdue_tasks + halted >= worker->nodes.count);
}

/* Counts its tasks, and returns the one that is most overdue, if any is. */
static const struct running_call *count_tasks(struct worker *worker,
                                              const struct running_calls *running)
{
    const struct running_call *worst = NULL;
    uint32_t tasks = 0, overdue = 0;

    for (const struct running_call *call = running->list; call < running->list + running->count;
         call++) {
        if (!nodes_hold(worker->nodes, call))
            continue;
        tasks++;
        overdue += call->timer->overdue != OVERDUE_NOT;
        if (call->timer->overdue > (worst ? worst->timer->overdue : OVERDUE_NOT))
            worst = call;
    }
    worker_note_tasks(worker, tasks, overdue);
    return worst;
}

static void expire_calls(const struct worker *worker, const struct running_calls *running)
{
    for (const struct running_call *call = running->list; call < running->list + running->count;
         call++)
        if (nodes_hold(worker->nodes, call) && call->timer->overdue == OVERDUE_LIMIT)
            running_expire(call, program_paths(program_of(worker)));
}

static void deal_with(struct worker *worker, const struct running_calls *running, uint32_t halted)
{
    struct lifecycle *lc = &worker->pool->lifecycle;
    const struct running_call *worst = count_tasks(worker, running);
    bool is_halting = worker_member(worker)->phase == PHASE_HALTING;

    if (!worst || worker->cause != CRASH_NONE || worker_member(worker)->phase == PHASE_KILLED)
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
        program_touch(program_of(worker));
    }
}

uint64_t overdue_step(struct program *program)
{
    struct running_calls running;
    uint32_t cursor = 0;

    /* Before the look, or a node that ends its overdue task meanwhile would count twice. */
    uint32_t halted = mesh_mailbox_get(slot_control(program->slot), MESH_P_HALTED);
    uint64_t next = watchdog_look(&program->watchdog, &running, program_paths(program),
                                  program->installed->manifest);
    for (struct worker *worker; (worker = program_next_worker(program, &cursor));)
        if (worker->running && !worker->request.is_under_way) /* or it is dead already */
            deal_with(worker, &running, halted);
    return program->workers.running > 0 ? next : CLOCK_NEVER;
}
