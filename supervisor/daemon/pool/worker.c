#include "daemon/pool/worker.h"

#include "abi/clock.h"
#include "base/array.h"
#include "daemon/mailbox/inbox.h"
#include "daemon/pool/launch.h"
#include "daemon/program/ending.h"
#include "daemon/program/replay.h"

#include <errno.h>
#include <mesh/abi/native.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct worker *worker_of(struct process *process)
{
    return CONTAINER_OF(process, struct worker, process);
}

static uint32_t process_number(const struct worker *worker)
{
    return worker->pool->first_process + worker->member;
}

struct process_words *worker_words(const struct worker *worker)
{
    return &worker->pool->channel->files.file->processes[process_number(worker)];
}

struct worker *workers_next(const struct program *program, uint32_t *cursor)
{
    uint32_t ours = program->pool->lifecycle.count;
    uint32_t all = ours + (program->other ? program->other->lifecycle.count : 0);
    struct worker *worker = NULL;

    for (; !worker && *cursor < all; ++*cursor)
        worker = *cursor < ours ? program->pool->workers[*cursor]
                                : program->other->workers[*cursor - ours];
    return worker;
}

void worker_condemn(struct worker *worker, enum crash_cause cause, const char *format, ...)
{
    va_list args;

    if (worker->cause != CRASH_NONE || worker->request.is_under_way)
        return;
    worker->cause = cause;
    va_start(args, format);
    vsnprintf(worker->reason, sizeof worker->reason, format, args);
    va_end(args);
    (crash_is_for_caller(cause) ? lifecycle_evict : lifecycle_misbehaved)(&worker->pool->lifecycle,
                                                                          worker->member);
}

/* Returns false if its results cannot be told from those of a task that faulted. */
static bool inspect(struct worker *worker)
{
    struct program *program = worker->program;
    struct process_words *words = worker_words(worker);
    mesh_mailbox control = slot_control(program->slot);
    uint32_t fault =
        worker->extended ? LOAD_ACQUIRE(&words->fault) : mesh_mailbox_get(control, MESH_P_FAULT);
    uint32_t online =
        worker->extended ? LOAD_ACQUIRE(&words->online) : mesh_mailbox_get(control, MESH_P_ONLINE);
    char text[sizeof worker->reason];

    if (program->dispatch.damaged) {
        worker_condemn(worker, CRASH_DAMAGE,
                       "was ended, because something wrote over its ticket ring");
    } else if (worker->extended &&
               !direct_nodes_are_sound(&worker->pool->channel->direct, worker->first_node,
                                       worker->node_count)) {
        worker_condemn(worker, CRASH_DAMAGE,
                       "was ended, because something wrote over its task file");
    } else if (program->slot->stuck_in_push) {
        worker_condemn(worker, CRASH_DAMAGE,
                       "was ended, because it seemed to be in a push for %d s",
                       PUSH_WAIT_PATIENCE_SECONDS);
    } else if (fault != 0) {
        crash_describe_fault(text, sizeof text, fault);
        worker_condemn(worker, CRASH_FAULT, "%s", text);
    } else if (online >= worker->node_count) {
        lifecycle_online(&worker->pool->lifecycle, worker->member);
    }
    return worker->extended || worker->cause != CRASH_FAULT;
}

void workers_inspect(struct program *program)
{
    struct dispatch *dispatch = &program->dispatch;
    bool trusted = true;
    uint32_t cursor = 0;

    if (program->workers_running == 0)
        return;
    /* Marks first and faults second, since a task that faults still gets its mark. */
    dispatch_poll(dispatch);
    for (struct worker *worker; (worker = workers_next(program, &cursor));)
        if (worker->running)
            trusted &= inspect(worker);
    if (trusted && dispatch_collect(dispatch) > 0)
        program->last_progress = clock_now();

    direct_count(&program->installed->channel->direct);
    uint64_t answered = dispatch->answered + program_done_directly(program);
    if (answered != program->answered)
        lifecycle_call_answered(&program->installed->lifecycle);
    program->answered = answered;
}

bool worker_has_node(const struct worker *worker, int node)
{
    return node < 0 || (uint32_t)node - worker->first_node < worker->node_count;
}

/*
 * A halt that is no stop waits for tasks, which task_ms bounds. Without one it could wait for ever:
 * the worker may hang, or its `halted` line or halt word may have been written over.
 */
void workers_tick(struct program *program)
{
    uint32_t cursor = 0;

    for (struct worker *worker; (worker = workers_next(program, &cursor));) {
        const struct member *member = &worker->pool->lifecycle.members[worker->member];
        uint32_t stop_ms = worker->pool->manifest->stop_ms;

        if (member->phase != PHASE_HALTING || member->stop_asked ||
            worker->tasks > worker->overdue_tasks)
            worker->idle_halt_ticks = 0;
        else if (worker->idle_halt_ticks++ > stop_ms / 1000 && worker->tasks == 0)
            worker_condemn(worker, CRASH_PROTOCOL,
                           "did not halt within stop_ms (%u ms), with no task", stop_ms);
    }
}

static void stop_running(struct worker *worker, bool died)
{
    struct program *program = worker->program;
    struct direct *direct = &worker->pool->channel->direct;

    if (!worker->running)
        return;
    worker->running = false;
    if (worker->extended)
        direct_end_run(direct, worker->first_node, worker->node_count);
    if (died)
        direct_recover(direct);
    if (--program->workers_running == 0) {
        dispatch_take_back(&program->dispatch, program_done_directly(program));
        inbox_after_run(program->slot, died);
    } else {
        task_files_forget_nodes(&worker->pool->channel->files, worker->first_node,
                                worker->node_count);
    }
}

static void on_ready(struct worker *worker, unsigned long version, char *rest)
{
    if (worker->was_ready)
        return;
    if (version != MESH_NATIVE_ABI) {
        worker_condemn(worker, CRASH_PROTOCOL,
                       "speaks native ABI %lu, and this supervisor speaks %d", version,
                       MESH_NATIVE_ABI);
        return;
    }
    for (const char *word; (word = strsep(&rest, " \t"));)
        worker->extended |= strcmp(word, "ext=1") == 0;
    worker->was_ready = true;

    const char *key = pool_needs_sdk_for(worker->pool);
    if (key && !worker->extended) {
        worker_condemn(worker, CRASH_PROTOCOL,
                       "is a plain worker, or has an older libmesh-worker built in, and %s needs "
                       "this version's; rebuild it",
                       key);
        worker->unfit = true;
        return;
    }
    if (!worker->extended && worker->pool->workers_are != WORKERS_PLAIN &&
        worker->pool->manifest->scratch_bytes > 0)
        log_note(worker->program->log,
                 "its worker gets no scratch memory: it is a plain one, or has an older "
                 "libmesh-worker built in; rebuild it");
    worker->pool->workers_are = worker->extended ? WORKERS_EXTENDED : WORKERS_PLAIN;
    lifecycle_ready(&worker->pool->lifecycle, worker->member);
}

static void on_halted(struct worker *worker, unsigned long gen)
{
    struct program *program = worker->program;
    enum phase phase = worker->pool->lifecycle.members[worker->member].phase;

    if (!worker->running || gen != worker->gen || phase == PHASE_KILLED)
        return;
    workers_inspect(program);
    bool spent = worker->extended && worker->pool->manifest->max_tasks > 0 &&
                 LOAD_ACQUIRE(&worker_words(worker)->spent);
    if (phase != PHASE_HALTING && !spent)
        worker_condemn(worker, CRASH_PROTOCOL, "halted without being asked to");
    /* What a condemned process held is settled when it has ended. */
    if (worker->cause != CRASH_NONE)
        return;
    stop_running(worker, false);
    (spent ? lifecycle_spent : lifecycle_halted)(&worker->pool->lifecycle, worker->member);
}

/* Whether a line is `word NUMBER`, perhaps with more words. */
static bool parse_status(char *line, const char *word, unsigned long *number, char **rest)
{
    size_t len = strlen(word);

    if (strncmp(line, word, len) != 0 || line[len] != ' ')
        return false;
    *number = strtoul(line + len, rest, 10);
    return *rest != line + len && strchr(" \t", **rest);
}

static void on_status(struct process *process, char *line)
{
    struct worker *worker = worker_of(process);
    struct error error;
    unsigned long number;
    char *rest;

    if (parse_status(line, "ready", &number, &rest))
        on_ready(worker, number, rest);
    else if (parse_status(line, "halted", &number, &rest))
        on_halted(worker, number);
    else if (!worker->was_ready && spawn_explain(line, &error))
        worker_condemn(worker, CRASH_SPAWN, "could not be started: %s", error.text);
    worker->program->touched = true;
}

static void on_output(struct process *process, const char *bytes, size_t len)
{
    struct worker *worker = worker_of(process);
    struct lines *output = &process->output;

    log_output(worker->program->log, process->child.pid, bytes, len);
    pace_hold_back(&worker->program->log->pace, &worker->pause, output->loop, &output->watcher,
                   &output->fd);
}

static void bury(struct worker *worker)
{
    struct program *program = worker->program;

    workers_inspect(program);
    host_mend_after(program->host, program->slot);
    ending_settle(worker);
    stop_running(worker, true);
    worker->pool->workers[worker->member] = NULL;
    program->touched = true;
    pool_show(worker->pool);
    image_release(worker->image, &program->host->disk);
    pace_forget(&worker->pause, program->host->loop);
    request_copy_free(&worker->request);
    free(worker);
}

static void on_request_copied(struct request_copy *copy)
{
    bury(CONTAINER_OF(copy, struct worker, request));
}

static void on_end(struct process *process)
{
    if (!ending_must_wait(worker_of(process), on_request_copied))
        bury(worker_of(process));
}

void worker_spawn(struct pool *pool, uint32_t member)
{
    static const struct process_events events = {on_status, on_output, on_end};
    struct worker unborn = {
        .program = pool->program,
        .pool = pool,
        .image = pool->image,
        .member = member,
        .log_start = pool->program->host->logs.last_number,
    };
    struct worker *worker = malloc(sizeof *worker);
    struct error error = {"out of memory"};

    if (worker)
        *worker = unborn;
    if (!worker || !launch_process(pool, member, &worker->process, &events, &error)) {
        free(worker);
        worker_condemn(&unborn, CRASH_SPAWN, "could not be started: %s", error.text);
        ending_settle(&unborn);
    } else {
        image_hold(worker->image);
        pool->workers[member] = worker;
        pool->spawns++;
    }
    pool_show(pool);
}

void worker_adopt(struct pool *pool, uint32_t member)
{
    struct worker **standby = &pool->workers[pool->lifecycle.count - 1];

    pool->workers[member] = *standby;
    pool->workers[member]->member = member;
    *standby = NULL;
    pool_show(pool);
}

static bool tell_to_run(const struct worker *worker)
{
    uint32_t slot = worker->program->slot->index;

    if (!worker->extended)
        return process_tell(&worker->process, "run %u %u\n", worker->gen, slot);
    return process_tell(&worker->process, "run %u %u %u %u %u\n", worker->gen, slot,
                        process_number(worker), worker->first_node, worker->node_count);
}

void worker_run(struct worker *worker)
{
    struct program *program = worker->program;
    struct slot *slot = program->slot;

    if (program->workers_running++ == 0) {
        /* To mend what happened while nobody looked. */
        dispatch_take_back(&program->dispatch, program_done_directly(program));
        task_files_reset_bell(&worker->pool->channel->files);
        slot_prepare_run(slot);
        program->dispatch.extended = worker->extended;
    }
    worker->running = true;
    worker->first_node = worker->member;
    worker->node_count = worker->pool->manifest->process_isolation ? 1 : worker->pool->nodes;
    worker->gen = slot_get(slot, MESH_P_LAUNCHES) + 1;
    slot_set(slot, MESH_P_LAUNCHES, worker->gen);
    program->last_progress = clock_now();
    if (worker->extended) {
        task_files_prepare_run(&worker->pool->channel->files, process_number(worker));
        direct_begin_run(&worker->pool->channel->direct, worker->first_node, worker->node_count);
    }
    if (!tell_to_run(worker))
        worker_condemn(worker, CRASH_SPAWN, "could not be told to run: %s", strerror(errno));
}

void worker_halt(struct worker *worker)
{
    struct program *program = worker->program;

    worker->idle_halt_ticks = 0;
    /* The slot's word is for all of its nodes. Extended ones go by their process's. */
    if (!worker->pool->manifest->process_isolation || !program_is_active(program))
        slot_set(program->slot, MESH_P_SHUTDOWN, MESH_SHUTDOWN_HALT);
    if (worker->extended)
        task_files_halt(&worker->pool->channel->files, process_number(worker));
}

void worker_exit(struct worker *worker, bool terminate)
{
    /* If this is lost, the end of its commands means the same. */
    process_tell(&worker->process, "exit\n");
    process_close_commands(&worker->process);
    if (terminate)
        process_signal(&worker->process, SIGTERM);
}

void worker_kill(struct worker *worker)
{
    /* A debugger is its user's to end. The worker in it exits when its commands do. */
    if (!replay_is_debugged(worker->program->host->replay))
        process_signal(&worker->process, SIGKILL);
    process_close_commands(&worker->process);
}
