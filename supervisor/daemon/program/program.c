#include "daemon/program/program.h"

#include "abi/clock.h"
#include "abi/seed.h"
#include "base/array.h"
#include "daemon/mailbox/inbox.h"
#include "daemon/pool/worker.h"
#include "daemon/program/overdue.h"

#include <errno.h>
#include <mesh/abi/ops.h>
#include <stdlib.h>

/* Plain workers wake nobody. We look again after a quarter of the time since anything happened. */
#define SHORTEST_POLL_NS (30 * NS_PER_US)
#define LONGEST_POLL_NS  (4 * NS_PER_MS)

/* Each fork holds the loop for a moment, so a large pool starts over several turns. */
enum {
    SPAWNS_PER_STEP = 8
};

static void on_init_ended(struct call *call, const struct verdict *verdict)
{
    bool completed =
        verdict->status == MESHPB__STATUS__OK || verdict->status == MESHPB__STATUS__FAILED;

    lifecycle_init_ended(&CONTAINER_OF(call, struct program, init)->installed->lifecycle,
                         completed);
}

static void release(struct program *program)
{
    if (program->log)
        log_release(program->log);
    if (program->pool)
        pool_close(program->pool);
    image_release(program->previous, &program->host->disk);
    image_release(program->offered, &program->host->disk);
    crashes_free(&program->crashes);
    policy_free(&program->policy);
    free(program);
}

/* All that can fail, before anything that others can see. */
static bool acquire(struct program *program, struct image *image, struct error *error)
{
    program->pool = program->installed = pool_open(program, image, image->nodes, NULL, error);
    if (!program->pool || !policy_prepare(&program->policy, program->pool->manifest, error))
        return false;
    errno = 0;
    program->log = logs_hold(&program->host->logs, program_name(program));
    return program->log ||
           error_set(error, errno == ENOMEM ? "out of memory" : "there is no room for its log");
}

struct program *program_load(struct host *host, struct image *image, struct error *error)
{
    struct program *program = calloc(1, sizeof *program);

    if (!program) {
        error_set(error, "out of memory");
        return NULL;
    }
    program->host = host;
    if (!acquire(program, image, error)) {
        release(program);
        return NULL;
    }

    struct slot_image facts = pool_facts(image, image->nodes);
    program->slot = mailbox_load(&host->mailbox, program->pool->manifest, &facts);
    const struct task_files *files = &program->pool->channel->files;
    dispatch_init(&program->dispatch, program->slot, seed_next(&host->seeds));
    dispatch_use_files(&program->dispatch, files->file, files->bells);
    pool_mend(program->pool);
    program->number = ++host->loads;
    totals_start(program);
    host->changes++;
    program->offered = image_hold(image);
    program_renew_view_id(program);
    group_follow(program, false);
    TAILQ_INIT(&program->exclusive.works);
    program->init = (struct call){.kind = CALL_INIT, .op = MESH_OP_INIT, .answer = on_init_ended};
    program->deadline = CLOCK_NEVER;
    log_note(program->log, "loaded into slot %u from %s", program->slot->index, image->folder.path);
    log_event(program->log, "loaded", "into slot %u", program->slot->index);
    return program;
}

bool program_is_leaving(const struct program *program)
{
    return program->unloading && program_state(program) == STATE_STOPPED;
}

bool program_can_unload(const struct program *program)
{
    return program_is_leaving(program) && !program->pool->lifecycle.view_is_fed;
}

void program_unload(struct program *program)
{
    log_note(program->log, "unloaded");
    log_event(program->log, "unloaded", "from slot %u", program->slot->index);
    group_forget(program);
    mailbox_unload(program->slot);
    program->host->unloads++;
    release(program);
}

void program_renew_view_id(struct program *program)
{
    program->view_id = seed_next(&program->host->seeds);
    program->host->changes += program->pool->manifest->persist;
    group_start_afresh(program, false);
}

static void carry_out(struct pool *pool, const struct action *action)
{
    struct program *program = pool->program;
    struct worker *worker = pool->workers[action->member];

    switch (action->kind) {
    case ACTION_SPAWN:
        worker_spawn(pool, action->member);
        program->totals.spawns += pool->workers[action->member] != NULL;
        break;
    case ACTION_ADOPT:
        worker_adopt(pool, action->member);
        break;
    case ACTION_RUN:
        worker_run(worker);
        break;
    case ACTION_HALT:
        worker_halt(worker);
        break;
    case ACTION_EXIT:
    case ACTION_TERMINATE:
        usage_follow_one(&program->totals.usage, worker);
        worker_exit(worker, action->kind == ACTION_TERMINATE);
        break;
    case ACTION_KILL:
        usage_follow_one(&program->totals.usage, worker);
        worker_kill(worker);
        break;
    case ACTION_ZERO_VIEW:
        dispatch_drop_ours(&program->dispatch);
        slot_zero_view(program->slot);
        totals_skip_inbox(program);
        program_renew_view_id(program);
        break;
    case ACTION_INIT:
        dispatch_submit(&program->dispatch, &program->init);
        break;
    }
}

const char *program_name(const struct program *program)
{
    return program->pool->manifest->name;
}

bool program_is_active(const struct program *program)
{
    return lifecycle_active(&program->pool->lifecycle) ||
           (program->other && lifecycle_active(&program->other->lifecycle));
}

static enum gate gate_when_inactive(const struct program *program)
{
    if (program->unloading)
        return program->returns ? GATE_SHUT_DOWN : GATE_UNLOADED;
    return program->pool->lifecycle.given_up ? GATE_FAILED : GATE_STOPPED;
}

struct verdict program_refusal(const struct program *program)
{
    return verdict_at_gate(gate_when_inactive(program));
}

struct paths program_paths(struct program *program)
{
    return (struct paths){&program->installed->channel->direct, &program->dispatch};
}

enum state program_state(const struct program *program)
{
    const struct lifecycle *lc = &program->pool->lifecycle;

    if (!program->other || lifecycle_active(lc))
        return lifecycle_state(lc);
    return program_is_active(program) ? STATE_STARTING : STATE_STOPPING;
}

uint64_t program_done_directly(const struct program *program)
{
    return program->done_on_old_channels + program->pool->channel->direct.done;
}

bool program_scale(struct program *program, uint32_t nodes, struct error *error)
{
    program->touched = true;
    program->host->changes++;
    return pool_scale(program->pool, nodes, error);
}

/* It stays open while a process is replaced, so that the new one finds its calls at once. */
static void set_gate(struct program *program)
{
    const struct pool *pool = program->pool;
    enum gate gate = program->installed->lifecycle.view == VIEW_READY ? GATE_OPEN : GATE_PAUSED;

    if (program->persist.is_pausing)
        gate = GATE_PAUSED;
    if (pool->workers_are == WORKERS_PLAIN)
        gate = GATE_MOVED;
    else if (!program_is_active(program))
        gate = gate_when_inactive(program);
    direct_set_gate(&pool->channel->direct, gate);
}

/* Returns when the policy next wants a step. */
static uint64_t hand_out_work(struct program *program, uint64_t now)
{
    bool serving =
        !program->persist.is_pausing && (lifecycle_serving(&program->pool->lifecycle) ||
                                         handover_new_serves(&program->upgrade.handover));
    uint64_t due = serving ? policy_submit(&program->policy, &program->dispatch, now) : CLOCK_NEVER;

    if (!program_is_active(program))
        dispatch_refuse(&program->dispatch, program_refusal(program));
    if (program->workers_running > 0 && dispatch_publish(&program->dispatch, serving) > 0)
        program->last_progress = now;
    return due;
}

static void show_state(struct program *program)
{
    bool active = program_is_active(program);
    enum state state = program_state(program);
    uint32_t word = active                    ? MESH_ST_RUNNING
                    : state == STATE_STOPPING ? MESH_ST_STOPPING
                    : state == STATE_FAILED   ? MESH_ST_FAILED
                                              : MESH_ST_LOADED;

    if (!program_is_leaving(program))
        mailbox_set_state(program->slot, word);
    if (slot_get(program->slot, MESH_P_RUN) != active)
        slot_set(program->slot, MESH_P_RUN, active);
    /* A process that is replaced on purpose is no news, or max_tasks would fill the log. */
    if (state == STATE_STARTING && program->crashes.count == program->reported_crashes &&
        program->pool->lifecycle.has_been_up)
        return;
    if (state != program->reported) {
        log_event(program->log, lifecycle_state_name(state), "it was %s",
                  lifecycle_state_name(program->reported));
        if (state == STATE_RUNNING || state == STATE_STOPPED)
            log_note(program->log, "%s", lifecycle_state_name(state));
    }
    program->reported = state;
    program->reported_crashes = program->crashes.count;
}

static uint64_t next_poll(const struct program *program, uint64_t now)
{
    if (program->workers_running == 0 || program->dispatch.extended)
        return CLOCK_NEVER;
    if (!dispatch_has_tickets_out(&program->dispatch) &&
        program->installed->lifecycle.members[0].phase != PHASE_LAUNCHED)
        return CLOCK_NEVER;

    uint64_t gap = now > program->last_progress ? (now - program->last_progress) / 4 : 0;
    return now + (gap < SHORTEST_POLL_NS ? SHORTEST_POLL_NS : clock_earlier(gap, LONGEST_POLL_NS));
}

static bool has_action(const struct program *program, struct pool *pool, uint64_t now,
                       struct action *action)
{
    /* A damaged ring is rebuilt once no node runs, which new ones could put off for ever. */
    pool->lifecycle.on_hold = program->dispatch.damaged;
    return lifecycle_next(&pool->lifecycle, now, action);
}

/* The pool that has something to do, or NULL. */
static struct pool *next_action(struct program *program, uint64_t now, struct action *action)
{
    totals_around(program, exclusive_step, now);
    if (!program->other)
        program->pool->lifecycle.dormant = program->awaits_catalog;
    if (has_action(program, program->pool, now, action))
        return program->pool;
    return program->other && has_action(program, program->other, now, action) ? program->other
                                                                              : NULL;
}

/* Returns when there is next something to do. */
static uint64_t take_actions(struct program *program, uint64_t now)
{
    struct action action;

    for (int spawns = 0; spawns < SPAWNS_PER_STEP; spawns += action.kind == ACTION_SPAWN) {
        struct pool *pool = next_action(program, now, &action);

        /* Before each, so that no node runs behind an open gate with a view that is not ready. */
        set_gate(program);
        if (!pool)
            return clock_earlier(lifecycle_deadline(&program->pool->lifecycle),
                                 program->other ? lifecycle_deadline(&program->other->lifecycle)
                                                : CLOCK_NEVER);
        carry_out(pool, &action);
    }
    return now + 1;
}

static uint64_t nudge_nodes(struct program *program, uint64_t now)
{
    if (program->workers_running == 0)
        return CLOCK_NEVER;
    uint64_t next = dispatch_nudge(&program->dispatch, now);
    /* A lone node cannot be passed over, so the tick is soon enough for it. */
    return program->installed->nodes > 1 ? next : CLOCK_NEVER;
}

static uint64_t repair_inbox(struct program *program, uint64_t now)
{
    uint32_t *flag = &program->installed->channel->files.file->inbox_has_holes;
    uint64_t due = inbox_repair(program->slot, now);

    /* A node that came to a hole just before this found no flag, so we look once more. */
    if (inbox_has_holes(program->slot)) {
        STORE_ORDERED(flag, 1);
        due = inbox_repair(program->slot, now);
    }
    return due;
}

void program_step(struct program *program, uint64_t now)
{
    program->touched = false;
    workers_inspect(program);
    uint64_t next = take_actions(program, now);
    next = clock_earlier(next, hand_out_work(program, now));
    next = clock_earlier(next, overdue_step(program));
    next = clock_earlier(next, nudge_nodes(program, now));
    next = clock_earlier(next, repair_inbox(program, now));
    show_state(program);
    program->deadline = clock_earlier(next, next_poll(program, now));
}

void program_tick(struct program *program)
{
    program->touched = true;
    program->watchdog.may_relax = true;
    pool_mend(program->pool);
    channel_tick(program->pool->channel);
    workers_tick(program);
    upgrade_tick(program);
    exclusive_tick(program);
    totals_follow(program);
}

void program_wish(struct program *program, void (*wish)(struct lifecycle *))
{
    wish(&program->pool->lifecycle);
    program->touched = true;
    program->host->changes++;
}
