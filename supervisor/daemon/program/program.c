#include "daemon/program/program.h"

#include "abi/clock.h"
#include "base/array.h"
#include "base/sparse.h"

#include <errno.h>
#include <mesh/abi/ops.h>
#include <stdlib.h>

static void on_init_ended(struct call *call, const struct verdict *verdict)
{
    bool completed =
        verdict->status == MESHPB__STATUS__OK || verdict->status == MESHPB__STATUS__FAILED;

    view_end_init(CONTAINER_OF(call, struct program, init)->installed->lifecycle.view, completed);
}

/* All that can fail, before anything that others can see. */
static bool acquire(struct program *program, struct image *image, uint32_t nodes,
                    const struct pool_events *events, struct error *error)
{
    struct pool_home home = {.host = program->host, .events = events, .owner = program};

    program->pool = pool_open(home, image, nodes, &program->views[0], NULL, error);
    if (!program->pool || !policy_prepare(&program->policy, program->pool->manifest, error))
        return false;
    errno = 0;
    program->log = logs_hold(&program->host->logs, program_name(program));
    return program->log ||
           error_set(error, errno == ENOMEM ? "out of memory" : "there is no room for its log");
}

struct program *program_open(struct host *host, struct mailbox *mailbox, struct membership *group,
                             struct image *image, const struct pool_events *events,
                             struct error *error)
{
    struct program *program = sparse_calloc(sizeof *program);
    bool is_stand_in = mailbox != &host->mailbox;
    uint32_t nodes = is_stand_in ? 1 : image->nodes;
    struct slot_image facts = pool_facts(image, nodes);

    if (!program) {
        error_set(error, "out of memory");
        return NULL;
    }
    program->host = host;
    program->group = group;
    program->is_stand_in = is_stand_in;
    if (!acquire(program, image, nodes, events, error)) {
        program_close(program);
        return NULL;
    }
    program->slot = host_load(host, mailbox, program->pool->manifest, &facts,
                              channel_mailbox(program->pool->channel));
    program->number = host->loads;
    program->init = (struct call){.kind = CALL_INIT, .op = MESH_OP_INIT, .answer = on_init_ended};
    program->deadline = CLOCK_NEVER;
    pool_attach(program->pool, program->slot, program->log);
    dispatch_init(&program->dispatch, program->slot, host_random(host));
    program_install(program, program->pool);
    program_renew_view_id(program);
    return program;
}

void program_close(struct program *program)
{
    if (program->slot)
        host_unload(program->host, program->slot);
    if (program->log && !program->is_stand_in) /* which shares its program's */
        log_release(program->log);
    if (program->pool)
        pool_close(program->pool);
    crashes_free(&program->crashes);
    policy_free(&program->policy);
    free(program);
}

void program_begin_step(struct program *program)
{
    program->touched = false;
    program->deadline = CLOCK_NEVER;
}

void program_step_by(struct program *program, uint64_t deadline)
{
    program->deadline = clock_earlier(program->deadline, deadline);
}

void program_show_state(struct program *program)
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
    if (program->is_stand_in)
        return;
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

void program_touch(struct program *program)
{
    program->touched = true;
}

void program_wish(struct program *program, void (*wish)(struct lifecycle *))
{
    wish(&program->pool->lifecycle);
    program->touched = true;
    host_note_change(program->host);
}

void program_wish_unload(struct program *program, bool for_shutdown)
{
    program->returns |= for_shutdown && !program->unloading;
    program->unloading = true;
    program_wish(program, lifecycle_stop);
}

void program_await_catalog(struct program *program, bool awaits)
{
    program->awaits_catalog = awaits;
    program->touched = true;
}

bool program_scale(struct program *program, uint32_t nodes, struct error *error)
{
    program->touched = true;
    host_note_change(program->host);
    return pool_scale(program->pool, nodes, error);
}

bool program_open_other(struct program *program, struct image *image, uint32_t nodes,
                        struct error *error)
{
    const struct pool *old = program->pool;
    struct view *view = &program->views[old->lifecycle.view == program->views];

    *view = (struct view){0};
    program->other = pool_open(old->home, image, nodes, view, old, error);
    return program->other != NULL;
}

void program_install(struct program *program, struct pool *pool)
{
    program->installed = pool;
    mailbox_move(program->slot, channel_mailbox(pool->channel));
    program_mend_channel(program, pool);
    channel_count_into(pool->channel, &program->outcomes);
    if (program->workers.running > 0) /* it is rolling, so the ring goes on as it is */
        return;
    dispatch_drop_ours(&program->dispatch);
    channel_serve_ring(pool->channel, &program->dispatch);
}

void program_switch_pools(struct program *program)
{
    struct pool *old = program->pool;

    program->pool = program->other;
    program->other = old;
    pool_show(program->pool);
    if (old->channel != program->pool->channel) {
        channel_set_gate(old->channel, GATE_MOVED);
        program->done_on_old_channels += channel_done(old->channel);
    }
    dispatch_send_back_misfits(&program->dispatch);
}

void program_close_other(struct program *program)
{
    program_gather(program);
    program->spawns_of_old_pools += program->other->spawns;
    pool_close(program->other);
    program->other = NULL;
}

void program_renew_view_id(struct program *program)
{
    program->view_id = host_random(program->host);
    if (program->pool->manifest->persist)
        host_note_change(program->host);
}

void program_restore_view_id(struct program *program, uint64_t view_id)
{
    program->view_id = view_id;
}

void program_mend_channel(const struct program *program, const struct pool *pool)
{
    const struct segment *own = channel_mailbox(pool->channel);

    if (own)
        mailbox_write_header(program->slot->mailbox, own);
    channel_mend(pool->channel, program->slot->index, program->installed->nodes);
}

const char *program_name(const struct program *program)
{
    return program->pool->manifest->name;
}

enum state program_state(const struct program *program)
{
    const struct lifecycle *lc = &program->pool->lifecycle;

    if (!program->other || lifecycle_active(lc))
        return lifecycle_state(lc);
    return program_is_active(program) ? STATE_STARTING : STATE_STOPPING;
}

bool program_is_leaving(const struct program *program)
{
    return program->unloading && program_state(program) == STATE_STOPPED;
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

/* It stays open while a process is replaced, so that the new one finds its calls at once. */
enum gate program_gate(const struct program *program)
{
    if (program->pool->workers_are == WORKERS_PLAIN)
        return GATE_MOVED;
    if (!program_is_active(program))
        return gate_when_inactive(program);
    return pool_view_state(program->installed) == VIEW_READY && !program->persist.is_pausing
               ? GATE_OPEN
               : GATE_PAUSED;
}

struct verdict program_refusal(const struct program *program)
{
    return verdict_at_gate(gate_when_inactive(program));
}

struct paths program_paths(struct program *program)
{
    return channel_paths(program->installed->channel, &program->dispatch);
}

void program_gather(const struct program *program)
{
    channel_gather(program->pool->channel);
    if (program->other)
        channel_gather(program->other->channel);
}

uint64_t program_done_directly(const struct program *program)
{
    return program->done_on_old_channels + channel_done(program->pool->channel);
}

struct worker *program_next_worker(const struct program *program, uint32_t *cursor)
{
    uint32_t ours = program->pool->lifecycle.count;
    uint32_t all = ours + (program->other ? program->other->lifecycle.count : 0);

    while (*cursor < all) {
        uint32_t at = (*cursor)++;
        struct worker *worker =
            at < ours ? program->pool->workers[at] : program->other->workers[at - ours];

        if (worker && process_is_born(&worker->process))
            return worker;
    }
    return NULL;
}
