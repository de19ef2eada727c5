#include "daemon/program/workers.h"

#include "abi/clock.h"
#include "base/array.h"
#include "daemon/mailbox/inbox.h"
#include "daemon/program/ending.h"

/*
 * Workers built without our SDK cannot signal us when they finish, so we poll them: after a quarter
 * of the time since anything last happened, within these bounds.
 */
#define SHORTEST_POLL_NS (30 * NS_PER_US)
#define LONGEST_POLL_NS  (4 * NS_PER_MS)

static bool inspect(struct program *program, struct worker *worker)
{
    if (program->dispatch.damaged)
        worker_condemn(worker, CRASH_DAMAGE,
                       "was ended, because something wrote over its ticket ring");
    return worker_inspect(worker);
}

void workers_inspect(struct program *program)
{
    struct dispatch *dispatch = &program->dispatch;
    bool trusted = true;
    uint32_t cursor = 0;

    if (program->workers.running == 0)
        return;
    /* Marks first and faults second, since a task that faults still gets its mark. */
    dispatch_poll(dispatch);
    for (struct worker *worker; (worker = program_next_worker(program, &cursor));)
        if (worker->running)
            trusted &= inspect(program, worker);
    if (trusted && dispatch_collect(dispatch) > 0)
        program->workers.last_progress = clock_now();

    uint64_t answered = dispatch->answered + program_done_directly(program);
    if (answered != program->workers.answered)
        lifecycle_call_answered(&program->installed->lifecycle);
    program->workers.answered = answered;
}

static uint64_t next_poll(const struct program *program, uint64_t now)
{
    uint64_t since = program->workers.last_progress, gap = now > since ? (now - since) / 4 : 0;

    if (!dispatch_has_tickets_out(&program->dispatch) &&
        program->installed->lifecycle.members[0].phase != PHASE_LAUNCHED)
        return CLOCK_NEVER;
    return now + (gap < SHORTEST_POLL_NS ? SHORTEST_POLL_NS : clock_earlier(gap, LONGEST_POLL_NS));
}

uint64_t workers_publish(struct program *program, bool serving, uint64_t now)
{
    if (program->workers.running == 0)
        return CLOCK_NEVER;
    if (dispatch_publish(&program->dispatch, serving, program->installed->nodes, now) > 0)
        program->workers.last_progress = now;

    uint64_t nudge = dispatch_nudge(&program->dispatch, now);
    if (!program->dispatch.extended)
        return next_poll(program, now);
    /* A lone node cannot be passed over for another, so the tick is soon enough for it. */
    return program->installed->nodes > 1 ? nudge : CLOCK_NEVER;
}

static void begin_run(struct program *program, struct worker *worker)
{
    if (program->workers.running++ == 0) {
        /* To mend what happened while nobody looked. */
        dispatch_take_back(&program->dispatch, program_done_directly(program));
        dispatch_expect_sdk(&program->dispatch, worker->extended);
        channel_reset_bell(worker->pool->channel);
        slot_prepare_run(program->slot);
    }
    program->workers.last_progress = clock_now();
    worker_run(worker);
}

static void end_run(struct program *program, struct worker *worker, bool died)
{
    worker_end_run(worker, died, --program->workers.running > 0);
    if (program->workers.running == 0) {
        dispatch_take_back(&program->dispatch, program_done_directly(program));
        inbox_after_run(program->slot, died);
    }
}

static void show(const struct program *program, const struct pool *pool)
{
    if (pool == program->pool)
        pool_show(pool);
}

void workers_carry_out(struct program *program, struct pool *pool, const struct action *action)
{
    struct worker *worker = pool->workers[action->member];

    switch (action->kind) {
    case ACTION_SPAWN:
        program_mend_channel(program, pool);
        worker_spawn(pool, action->member);
        show(program, pool);
        break;
    case ACTION_ADOPT:
        worker_adopt(pool, action->member);
        show(program, pool);
        break;
    case ACTION_RUN:
        show(program, pool); /* a fork had no pid at its spawn */
        begin_run(program, worker);
        break;
    case ACTION_HALT:
        worker_halt(worker, !program_is_active(program));
        break;
    case ACTION_KILL:
        usage_follow_one(&program->totals.usage, worker);
        worker_kill(worker);
        break;
    default:
        usage_follow_one(&program->totals.usage, worker);
        worker_exit(worker, action->kind == ACTION_TERMINATE);
    }
}

static void on_changed(void *program)
{
    program_touch(program);
}

static void on_halted(struct worker *worker)
{
    workers_inspect(program_of(worker));
    if (worker_accept_halt(worker))
        end_run(program_of(worker), worker, false);
}

static void settle_end(struct worker *worker)
{
    struct program *program = program_of(worker);
    const struct pool *pool = worker->pool;

    workers_inspect(program);
    host_mend_after(program->host, program->slot);
    ending_settle(worker);
    if (worker->running)
        end_run(program, worker, true);
    worker_free(worker);
    show(program, pool);
    program_touch(program);
}

static void on_request_copied(struct request_copy *copy)
{
    settle_end(CONTAINER_OF(copy, struct worker, request));
}

static void on_ended(struct worker *worker)
{
    if (!ending_must_wait(worker, on_request_copied))
        settle_end(worker);
}

const struct pool_events workers_events = {on_changed, on_halted, on_ended, ending_settle};
