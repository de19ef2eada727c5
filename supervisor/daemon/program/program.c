#include "daemon/program/program.h"

#include "abi/clock.h"
#include "abi/seed.h"
#include "base/array.h"
#include "daemon/program/worker.h"

#include <mesh/abi/ops.h>
#include <stdlib.h>
#include <sys/eventfd.h>

/* Plain workers wake nobody. We look again after a quarter of the time since anything happened. */
#define SHORTEST_POLL_NS (30 * NS_PER_US)
#define LONGEST_POLL_NS  (4 * NS_PER_MS)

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
    if (program->extension.file)
        extension_close(&program->extension);
    descriptors_release(&program->host->descriptors, program->descriptors);
    policy_free(&program->policy);
    free(program->lifecycle.members);
    free(program->workers);
    free(program);
}

/* All that can fail, before anything that others can see. */
static bool acquire(struct program *program, struct error *error)
{
    const uint32_t processes = 1;
    size_t descriptors = extension_descriptors(program->manifest) + processes * PROCESS_DESCRIPTORS;

    if (!descriptors_book(&program->host->descriptors, descriptors, MARGIN_FOR_PROGRAM))
        return error_errno(error, "it needs %zu more descriptors", descriptors);
    program->descriptors = descriptors;

    program->lifecycle.members = calloc(processes, sizeof(struct member));
    program->workers = calloc(processes, sizeof(struct worker *));
    if (!program->lifecycle.members || !program->workers ||
        !policy_init(&program->policy, program->manifest))
        return error_set(error, "out of memory");
    lifecycle_init(&program->lifecycle, program->manifest, program->lifecycle.members, processes);
    if (!extension_open(&program->extension, program->manifest, error))
        return false;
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
    mailbox_unload(program->slot);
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
    if (program->lifecycle.given_up)
        return "it has failed; see meshadm status, and try again with meshadm start";
    return "it is stopped; meshadm start starts it";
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
    if (state != program->reported && (state == STATE_RUNNING || state == STATE_STOPPED))
        log_note(program->log, "%s", lifecycle_state_name(state));
    program->reported = state;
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

void program_step(struct program *program, uint64_t now)
{
    struct action action;

    program->touched = false;
    workers_inspect(program);
    while (lifecycle_next(&program->lifecycle, now, &action))
        carry_out(program, &action);
    uint64_t due = hand_out_work(program, now);
    show_state(program);
    program->deadline = clock_earlier(clock_earlier(due, next_poll(program, now)),
                                      lifecycle_deadline(&program->lifecycle));
}

void program_tick(struct program *program)
{
    program->touched = true;
    /* In case the doorbell's words were damaged, and a ring went to nobody. */
    if (program->dispatch.extended &&
        program->dispatch.tickets.head != program->dispatch.tickets.tail)
        mesh_doorbell_wake_all(&program->extension.file->bell);
}

void program_wish(struct program *program, void (*wish)(struct lifecycle *))
{
    wish(&program->lifecycle);
    program->touched = true;
}
