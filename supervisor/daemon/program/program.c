#include "daemon/program/program.h"

#include "abi/clock.h"
#include "abi/seed.h"
#include "base/array.h"
#include "daemon/program/worker.h"

#include <mesh/abi/node.h>
#include <mesh/abi/ops.h>
#include <stdlib.h>
#include <sys/eventfd.h>

/* Plain workers wake nobody. We look again after a quarter of the time since anything happened. */
#define SHORTEST_POLL_NS (30 * NS_PER_US)
#define LONGEST_POLL_NS  (4 * NS_PER_MS)

/* Each fork holds the loop for a moment, so a large pool starts over several turns. */
enum {
    SPAWNS_PER_STEP = 8
};

static void on_woken(struct ev_loop *loop, ev_io *watcher, int events)
{
    eventfd_t count;

    (void)loop, (void)events;
    eventfd_read(watcher->fd, &count);
    CONTAINER_OF(watcher, struct program, woken)->touched = true;
}

static void on_init_ended(struct call *call, const struct verdict *verdict)
{
    bool completed =
        verdict->status == MESHPB__STATUS__OK || verdict->status == MESHPB__STATUS__FAILED;

    lifecycle_init_ended(&CONTAINER_OF(call, struct program, init)->lifecycle, completed);
}

static void release(struct program *program)
{
    if (program->log)
        log_release(program->log);
    trimmer_close(&program->trimmer);
    extension_close(&program->extension, &program->host->disk);
    direct_free(&program->direct);
    crashes_free(&program->crashes);
    descriptors_release(&program->host->descriptors, program->descriptors);
    policy_free(&program->policy);
    free(program->lifecycle.members);
    free(program->workers);
    free(program);
}

static uint32_t seats_for(const struct program *program, uint32_t nodes)
{
    return program->manifest->process_isolation ? nodes : 1;
}

/* A booking never shrinks, since processes that are scaled away may take a while to go. */
static bool book_descriptors(struct program *program, uint32_t nodes, struct error *error)
{
    size_t processes = seats_for(program, nodes) + program->manifest->standby;
    size_t needed = extension_descriptors(program->manifest) + processes * PROCESS_DESCRIPTORS;

    if (needed <= program->descriptors)
        return true;
    if (!descriptors_book(&program->host->descriptors, needed - program->descriptors,
                          MARGIN_FOR_PROGRAM))
        return error_errno(error, "it needs %zu more descriptors", needed - program->descriptors);
    program->descriptors = needed;
    return true;
}

static void set_nodes(struct program *program, uint32_t nodes)
{
    struct lifecycle *lc = &program->lifecycle;

    program->nodes = nodes;
    if (nodes > program->direct.most_nodes)
        program->direct.most_nodes = nodes;
    extension_mend(&program->extension, program->slot->index, nodes);
    for (uint32_t i = 0; i + 1 < lc->count; i++)
        lifecycle_set_role(lc, i, i < seats_for(program, nodes) ? ROLE_SEAT : ROLE_NONE);
    lifecycle_set_role(lc, lc->count - 1, program->manifest->standby ? ROLE_SPARE : ROLE_NONE);
}

/* All that can fail, before anything that others can see. */
static bool acquire(struct program *program, struct error *error)
{
    uint32_t members = seats_for(program, TASK_FILE_NODES) + 1;

    if (!extension_open(&program->extension, program->manifest, error) ||
        !book_descriptors(program, program->image->nodes, error))
        return false;
    program->lifecycle.members = calloc(members, sizeof(struct member));
    program->workers = calloc(members, sizeof(struct worker *));
    if (!program->lifecycle.members || !program->workers ||
        !policy_init(&program->policy, program->manifest))
        return error_set(error, "out of memory");
    lifecycle_init(&program->lifecycle, program->manifest, program->lifecycle.members, members);
    program->log = logs_hold(&program->host->logs, program->manifest->name);
    return program->log || error_set(error, "there is no room for its log");
}

struct program *program_load(struct host *host, struct image *image, struct error *error)
{
    struct program *program = calloc(1, sizeof *program);

    if (!program) {
        error_set(error, "out of memory");
        return NULL;
    }
    program->host = host;
    program->image = image;
    program->manifest = &image->folder.manifest;
    if (!acquire(program, error)) {
        release(program);
        return NULL;
    }

    struct slot_image facts = {image->identity, (uint32_t)image->folder.code_bytes, image->nodes};
    program->slot = mailbox_load(&host->mailbox, program->manifest, &facts);
    dispatch_init(&program->dispatch, program->slot, program->extension.file,
                  seed_next(&host->seeds));
    program->number = ++host->loads;
    program->direct.file = program->extension.file;
    set_nodes(program, image->nodes);
    program->init = (struct call){.kind = CALL_INIT, .op = MESH_OP_INIT, .answer = on_init_ended};
    program->deadline = CLOCK_NEVER;
    ev_io_init(&program->woken, on_woken, program->extension.wake_fd, EV_READ);
    ev_io_start(host->loop, &program->woken);
    log_note(program->log, "loaded into slot %u from %s", program->slot->index, image->folder.path);
    return program;
}

void program_unload(struct program *program)
{
    log_note(program->log, "unloaded");
    ev_io_stop(program->host->loop, &program->woken);
    direct_set_gate(&program->direct, GATE_GONE);
    mailbox_unload(program->slot);
    program->host->unloads++;
    image_discard(program->image, &program->host->disk);
    release(program);
}

static void carry_out(struct program *program, const struct action *action)
{
    struct worker *worker = program->workers[action->member];

    switch (action->kind) {
    case ACTION_SPAWN:
        worker_spawn(program, action->member);
        break;
    case ACTION_ADOPT:
        worker_adopt(program, action->member);
        break;
    case ACTION_RUN:
        worker_run(worker);
        break;
    case ACTION_HALT:
        worker_halt(worker);
        break;
    case ACTION_EXIT:
    case ACTION_TERMINATE:
        worker_exit(worker, action->kind == ACTION_TERMINATE);
        break;
    case ACTION_KILL:
        worker_kill(worker);
        break;
    case ACTION_ZERO_VIEW:
        dispatch_refuse(&program->dispatch, true, "the view was reset");
        slot_zero_view(program->slot);
        break;
    case ACTION_INIT:
        dispatch_submit(&program->dispatch, &program->init);
        break;
    }
}

const char *program_why_inactive(const struct program *program)
{
    return program->lifecycle.given_up ? GATE_FAILED_MESSAGE : GATE_STOPPED_MESSAGE;
}

bool program_pages_requests(const struct program *program)
{
    return program->manifest->request_bytes > 0 || program->manifest->response_bytes > 0;
}

const char *program_needs_sdk_for(const struct program *program, uint32_t nodes)
{
    const struct manifest *manifest = program->manifest;

    if (manifest->process_isolation)
        return "isolation = \"process\"";
    if (program_pages_requests(program))
        return manifest->request_bytes > 0 ? "request_bytes" : "response_bytes";
    if (manifest->max_tasks > 0)
        return "max_tasks";
    return nodes > MESH_PROG_MAX_NODES ? "nodes above 32" : NULL;
}

bool program_takes_pages(const struct program *program)
{
    return program->workers_are == WORKERS_EXTENDED ||
           program_needs_sdk_for(program, program->nodes);
}

bool program_scale(struct program *program, uint32_t nodes, struct error *error)
{
    if (nodes < 1 || nodes > TASK_FILE_NODES)
        return error_set(error, "a program may have 1 to %d nodes", TASK_FILE_NODES);
    if (program->workers_are == WORKERS_PLAIN && nodes > MESH_PROG_MAX_NODES)
        return error_set(error, "its worker is a plain one, whose limit is %d nodes",
                         MESH_PROG_MAX_NODES);
    if (nodes == program->nodes || !book_descriptors(program, nodes, error))
        return nodes == program->nodes;

    log_note(program->log, "scaling from %u to %u nodes", program->nodes, nodes);
    set_nodes(program, nodes);
    mailbox_set_nodes(program->slot, nodes);
    if (!program->manifest->process_isolation)
        lifecycle_rerun(&program->lifecycle, 0);
    program->touched = true;
    return true;
}

/* It stays open while a process is replaced, so that the new one finds its calls at once. */
static void set_gate(struct program *program)
{
    const struct lifecycle *lc = &program->lifecycle;
    enum gate gate = lc->view == VIEW_READY ? GATE_OPEN : GATE_PAUSED;

    if (!lifecycle_active(lc))
        gate = lc->given_up ? GATE_FAILED : GATE_STOPPED;
    else if (!program_takes_pages(program))
        gate = GATE_GONE;
    direct_set_gate(&program->direct, gate);
}

/* Returns when the policy next wants a step. */
static uint64_t hand_out_work(struct program *program, uint64_t now)
{
    struct lifecycle *lc = &program->lifecycle;
    bool serving = lifecycle_serving(lc);
    uint64_t due = serving ? policy_submit(&program->policy, &program->dispatch, now) : CLOCK_NEVER;

    if (!lifecycle_active(lc))
        dispatch_refuse(&program->dispatch, false, program_why_inactive(program));
    if (program->workers_running > 0 && dispatch_publish(&program->dispatch, serving) > 0)
        program->last_progress = now;
    return due;
}

static void show_state(struct program *program)
{
    struct lifecycle *lc = &program->lifecycle;
    enum state state = lifecycle_state(lc);
    uint32_t word = lifecycle_active(lc)      ? MESH_ST_RUNNING
                    : state == STATE_STOPPING ? MESH_ST_STOPPING
                    : state == STATE_FAILED   ? MESH_ST_FAILED
                                              : MESH_ST_LOADED;

    mailbox_set_state(program->slot, word);
    if (slot_get(program->slot, MESH_P_RUN) != lifecycle_active(lc))
        slot_set(program->slot, MESH_P_RUN, lifecycle_active(lc));
    /* A process that is replaced on purpose is no news, or max_tasks would fill the log. */
    if (state == STATE_STARTING && program->crashes.count == program->reported_crashes &&
        lc->has_been_up)
        return;
    if (state != program->reported && (state == STATE_RUNNING || state == STATE_STOPPED))
        log_note(program->log, "%s", lifecycle_state_name(state));
    program->reported = state;
    program->reported_crashes = program->crashes.count;
}

static uint64_t next_poll(const struct program *program, uint64_t now)
{
    if (program->workers_running == 0 || program->dispatch.extended)
        return CLOCK_NEVER;
    if (!dispatch_has_tickets_out(&program->dispatch) &&
        program->lifecycle.members[0].phase != PHASE_LAUNCHED)
        return CLOCK_NEVER;

    uint64_t gap = now > program->last_progress ? (now - program->last_progress) / 4 : 0;
    return now + (gap < SHORTEST_POLL_NS ? SHORTEST_POLL_NS : clock_earlier(gap, LONGEST_POLL_NS));
}

/* False if it left spawns for the next turn. */
static bool take_actions(struct program *program, uint64_t now)
{
    struct action action;

    /* A damaged ring is rebuilt once no node runs, which new ones could put off for ever. */
    program->lifecycle.on_hold = program->dispatch.damaged;
    for (int spawns = 0; spawns < SPAWNS_PER_STEP; spawns += action.kind == ACTION_SPAWN) {
        bool more = lifecycle_next(&program->lifecycle, now, &action);

        /* Before each, so that no node runs behind an open gate with a view that is not ready. */
        set_gate(program);
        if (!more)
            return true;
        carry_out(program, &action);
    }
    return false;
}

static uint64_t watch_tasks(struct program *program, uint64_t now)
{
    struct watchdog_round round = {.limit_ns = program->manifest->task_ms * NS_PER_MS,
                                   .on_overdue = workers_condemn_overdue,
                                   .context = program};

    if (program->workers_running == 0)
        return CLOCK_NEVER;
    uint64_t next =
        watchdog_step(&program->watchdog, &program->dispatch, &program->direct, round, now);
    /* A lone node cannot be passed over, so the tick is soon enough for it. */
    uint64_t nudge = dispatch_nudge(&program->dispatch, now);
    return program->nodes > 1 ? clock_earlier(next, nudge) : next;
}

void program_step(struct program *program, uint64_t now)
{
    program->touched = false;
    workers_inspect(program);
    uint64_t next = take_actions(program, now) ? lifecycle_deadline(&program->lifecycle) : now + 1;
    next = clock_earlier(next, hand_out_work(program, now));
    next = clock_earlier(next, watch_tasks(program, now));
    show_state(program);
    program->deadline = clock_earlier(next, next_poll(program, now));
}

void program_tick(struct program *program)
{
    program->touched = true;
    extension_mend(&program->extension, program->slot->index, program->nodes);
    direct_tick(&program->direct);
    trimmer_tick(&program->trimmer, &program->direct, &program->extension, &program->host->disk);
}

void program_wish(struct program *program, void (*wish)(struct lifecycle *))
{
    wish(&program->lifecycle);
    program->touched = true;
}
