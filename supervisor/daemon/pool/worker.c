#include "daemon/pool/worker.h"

#include "base/array.h"
#include "base/text.h"
#include "daemon/mailbox/inbox.h"
#include "daemon/pool/launch.h"

#include <errno.h>
#include <mesh/abi/native.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static struct worker *worker_of(struct process *process)
{
    return CONTAINER_OF(process, struct worker, process);
}

static struct process_words *words_of(const struct worker *worker)
{
    return channel_process_words(worker->pool->channel, worker->nodes);
}

void worker_condemn(struct worker *worker, enum crash_cause cause, const char *format, ...)
{
    char reason[sizeof worker->reason]; /* which may quote the worker */

    if (worker->cause != CRASH_NONE || worker->request.is_under_way)
        return;
    worker->cause = cause;
    TEXT_FORMAT_ARGUMENTS(reason, format);
    text_escape(worker->reason, sizeof worker->reason, reason, strlen(reason));
    (crash_is_for_caller(cause) ? lifecycle_evict : lifecycle_misbehaved)(&worker->pool->lifecycle,
                                                                          worker->member);
}

bool worker_inspect(struct worker *worker)
{
    const struct slot *slot = worker->pool->home.slot;
    struct process_words *words = words_of(worker);
    uint32_t fault = worker->extended ? LOAD_ACQUIRE(&words->fault)
                                      : mesh_mailbox_get(slot_control(slot), MESH_P_FAULT);
    uint32_t online = worker->extended ? LOAD_ACQUIRE(&words->online)
                                       : mesh_mailbox_get(slot_control(slot), MESH_P_ONLINE);
    char text[sizeof worker->reason];

    if (worker->extended && !channel_nodes_are_sound(worker->pool->channel, worker->nodes)) {
        worker_condemn(worker, CRASH_DAMAGE,
                       "was ended, because something wrote over its task file");
    } else if (slot->stuck_in_push) {
        worker_condemn(worker, CRASH_DAMAGE,
                       "was ended, because it seemed to be in a push for %d s",
                       PUSH_WAIT_PATIENCE_SECONDS);
    } else if (fault != 0) {
        worker->fault = fault;
        crash_describe_fault(text, sizeof text, fault);
        worker_condemn(worker, CRASH_FAULT, "%s", text);
    } else if (online >= worker->nodes.count && worker->cause != CRASH_DAMAGE) {
        lifecycle_online(&worker->pool->lifecycle, worker->member);
    }
    return worker->extended || worker->cause != CRASH_FAULT;
}

void worker_note_tasks(struct worker *worker, uint32_t tasks, uint32_t overdue)
{
    worker->tasks = tasks;
    worker->overdue_tasks = overdue;
}

uint64_t worker_children_cpu_ns(const struct worker *worker)
{
    if (!worker->running || worker->template == 0 || !manifest_has_keepers(worker->pool->manifest))
        return 0;
    return LOAD_RELAXED(&words_of(worker)->children_cpu_us) * NS_PER_US;
}

/*
 * Unless it is for a stop, a halt has no deadline, since it waits for tasks. With no task it must
 * not wait for ever: the worker may hang, or its `halted` line or halt word may have been lost.
 */
void worker_tick(struct worker *worker)
{
    const struct member *member = worker_member(worker);
    uint32_t stop_ms = worker->pool->manifest->stop_ms;

    if (member->phase != PHASE_HALTING || member->stop_asked ||
        worker->tasks > worker->overdue_tasks)
        worker->idle_halt_ticks = 0;
    else if (worker->idle_halt_ticks++ > stop_ms / 1000 && worker->tasks == 0)
        worker_condemn(worker, CRASH_PROTOCOL, "did not halt within stop_ms (%u ms), with no task",
                       stop_ms);
}

void worker_end_run(struct worker *worker, bool died, bool others_run)
{
    worker->running = false;
    channel_end_run(worker->pool->channel, worker->nodes, died, others_run);
}

static bool is_template(const struct worker *worker)
{
    return worker_member(worker)->role == ROLE_TEMPLATE;
}

static void on_unforkable(struct worker *worker, const char *why)
{
    if (!manifest_isolates_calls(worker->pool->manifest)) {
        pool_note_unforkable(worker->pool, worker->member, why);
        return;
    }
    /* A process that is executed would hold the memory of every call. */
    worker_condemn(worker, CRASH_PROTOCOL,
                   "cannot be forked, which sandbox with max_tasks = 1 needs: %s", why);
    worker->unfit = true;
}

static void on_ready(struct worker *worker, unsigned long version, char *rest)
{
    bool can_fork = false;

    if (worker->was_ready || !process_is_born(&worker->process))
        return;
    if (version != MESH_NATIVE_ABI) {
        worker_condemn(worker, CRASH_PROTOCOL,
                       "speaks native ABI %lu, and this supervisor speaks %d", version,
                       MESH_NATIVE_ABI);
        return;
    }
    for (const char *word; (word = strsep(&rest, " \t"));) {
        worker->extended |= strcmp(word, "ext=1") == 0;
        can_fork |= strcmp(word, TEMPLATE_ACCEPTS) == 0;
    }
    worker->was_ready = true;

    /* Its image is no plain one, so a sibling has spoilt the words that it read as it started. */
    if (!worker->extended && worker->pool->manifest->sandbox &&
        worker->pool->workers_are == WORKERS_EXTENDED && worker->pool->lifecycle.has_been_up) {
        worker_condemn(worker, CRASH_DAMAGE,
                       "was ended, because something wrote over its task file");
        return;
    }
    const char *key = pool_needs_sdk_for(worker->pool);
    if (key && !worker->extended) {
        worker_condemn(worker, CRASH_PROTOCOL,
                       "is a plain worker, or has an older libmesh-worker built in, and %s needs "
                       "this version's; rebuild it",
                       key);
        worker->unfit = true;
        return;
    }
    pool_note_ready(worker->pool, worker->member, worker->extended);
    if (is_template(worker) && !can_fork)
        on_unforkable(worker, "its worker is a plain one, or has an older libmesh-worker built in");
}

static void on_halted(struct worker *worker, unsigned long gen)
{
    if (manifest_isolates_calls(worker->pool->manifest) && !LOAD_ORDERED(&words_of(worker)->halted))
        return;
    if (worker->running && gen == worker->gen && worker_member(worker)->phase != PHASE_KILLED)
        worker->pool->home.events->halted(worker);
}

bool worker_accept_halt(struct worker *worker)
{
    const struct manifest *manifest = worker->pool->manifest;
    bool spent = worker->extended && (manifest->max_tasks > 0 || manifest_has_command(manifest)) &&
                 LOAD_ACQUIRE(&words_of(worker)->spent);

    if (worker_member(worker)->phase != PHASE_HALTING && !spent)
        worker_condemn(worker, CRASH_PROTOCOL, "halted without being asked to");
    /* What a condemned process held is settled when it has ended. */
    if (worker->cause != CRASH_NONE)
        return false;
    (spent ? lifecycle_spent : lifecycle_halted)(&worker->pool->lifecycle, worker->member);
    return true;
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

static const char *after(const char *line, const char *start)
{
    return strncmp(line, start, strlen(start)) == 0 ? line + strlen(start) : NULL;
}

/* What a process may say in place of `ready`. */
static void on_excuse(struct worker *worker, const char *line)
{
    const char *unforkable = after(line, TEMPLATE_REFUSES), *failure = after(line, FORK_HAS_FAILED);
    const char *lack = after(line, SPAWN_LACKS);
    struct error error;

    if (unforkable && is_template(worker)) {
        on_unforkable(worker, unforkable);
    } else if (lack) {
        text_escape(worker->lack, sizeof worker->lack, lack, strlen(lack));
    } else if (failure || spawn_explain(line, &error)) {
        worker_condemn(worker, CRASH_SPAWN, "could not be started: %s",
                       failure ? failure : error.text);
    }
}

static void on_status(struct process *process, char *line)
{
    struct worker *worker = worker_of(process);
    unsigned long number;
    char *rest;

    backtrace_take_line(&worker->backtrace, line);
    if (worker->backtrace.has_ended)
        stack_request_finish(&worker->stack_request);
    if (parse_status(line, "ready", &number, &rest))
        on_ready(worker, number, rest);
    else if (parse_status(line, "halted", &number, &rest))
        on_halted(worker, number);
    else if (!worker->was_ready)
        on_excuse(worker, line);
    else if (after(line, STACK_OVERRUN) && worker->overrun == 0)
        worker->overrun = strtoull(after(line, STACK_OVERRUN), NULL, 16);
    worker->pool->home.events->changed(worker->pool->home.owner);
}

static void on_output(struct process *process, const char *bytes, size_t len)
{
    struct worker *worker = worker_of(process);
    struct lines *output = &process->output;
    struct log *log = worker->pool->home.log;
    const size_t mark = sizeof OUTPUT_MARK - 1;
    bool is_marked = len >= mark && memcmp(bytes + len - mark, OUTPUT_MARK, mark) == 0;

    /* What follows a mark may have been printed while the read was under way. */
    if (!is_marked || len > mark)
        log_output(log, process->child.pid,
                   output->read_at > worker->marked_at ? output->read_at : worker->marked_at, bytes,
                   is_marked ? len - mark : len);
    if (is_marked) {
        worker->marked_line = log->newest;
        worker->marked_at = clock_now();
    }
    pace_hold_back(&log->pace, &worker->pause, output->loop, &output->watcher, &output->fd);
}

/* A fork that never came is no crash of its own. Its template is dying, or is stuck. */
static void blame_template(const struct worker *unborn)
{
    struct pool *pool = unborn->pool;
    struct worker *template = pool_template(pool);
    enum ending ending = worker_member(unborn)->ending; /* ENDING_CRASH unless we ended it */

    lifecycle_withdraw(&pool->lifecycle, unborn->member);
    if (!template || template->process.child.pid != unborn->template)
        return;
    if (ending == ENDING_NOT_READY)
        worker_condemn(template, CRASH_NOT_READY,
                       "was killed, having made no fork within ready_ms (%u ms)",
                       pool->manifest->ready_ms);
    else if (ending == ENDING_CRASH)
        lifecycle_misbehaved(&pool->lifecycle, template->member);
}

static void on_end(struct process *process)
{
    struct worker *worker = worker_of(process);

    if (!process_is_born(process) && worker->cause == CRASH_NONE)
        blame_template(worker);
    worker->pool->home.events->ended(worker);
}

void worker_free(struct worker *worker)
{
    struct host *host = worker->pool->home.host;

    pool_place(worker->pool, worker->member, NULL, false);
    pace_forget(&worker->pause, host->loop);
    request_copy_free(&worker->request);
    stack_request_finish(&worker->stack_request);
    free(worker);
}

static bool launch(struct worker *worker, struct error *error)
{
    static const struct process_events events = {on_status, on_output, on_end};
    const struct worker *template = is_template(worker) ? NULL : pool_template(worker->pool);

    if (!template)
        return launch_process(worker->pool, worker->member, &worker->process, &events, error);
    worker->template = template->process.child.pid;
    return launch_fork(worker->pool, worker->member, &worker->process, &template->process, &events,
                       error);
}

void worker_spawn(struct pool *pool, uint32_t member)
{
    struct worker unborn = {
        .pool = pool,
        .member = member,
        .log_start = pool->home.host->logs.last_number,
    };
    struct worker *worker = malloc(sizeof *worker);
    struct error error = {"out of memory"};

    if (worker)
        *worker = unborn;
    if (!worker || !launch(worker, &error)) {
        free(worker);
        worker_condemn(&unborn, CRASH_SPAWN, "could not be started: %s", error.text);
        pool->home.events->failed_to_start(&unborn);
    } else {
        pool_place(pool, member, worker, true);
    }
}

void worker_adopt(struct pool *pool, uint32_t member)
{
    struct worker *standby = pool->workers[pool->lifecycle.count - 1];

    pool_place(pool, standby->member, NULL, false);
    pool_place(pool, standby->member = member, standby, false);
}

static bool tell_to_run(const struct worker *worker)
{
    uint32_t slot = worker->pool->home.slot->index;

    if (!worker->extended)
        return process_tell(&worker->process, "run %u %u\n", worker->gen, slot);
    return process_tell(&worker->process, "run %u %u %u %u %u\n", worker->gen, slot,
                        worker->nodes.process, worker->nodes.first, worker->nodes.count);
}

static uint64_t output_pipe(const struct worker *worker)
{
    struct stat status;

    return fstat(worker->process.output.fd, &status) == 0 ? status.st_ino : 0;
}

void worker_run(struct worker *worker)
{
    const struct pool *pool = worker->pool;

    worker->running = true;
    worker->nodes = (struct node_range){pool->first_process + worker->member, worker->member,
                                        pool->manifest->process_isolation ? 1 : pool->nodes};
    worker->gen = slot_get(pool->home.slot, MESH_P_LAUNCHES) + 1;
    slot_set(pool->home.slot, MESH_P_LAUNCHES, worker->gen);
    if (worker->extended)
        channel_begin_run(pool->channel, worker->nodes, output_pipe(worker));
    if (!tell_to_run(worker))
        worker_condemn(worker, CRASH_SPAWN, "could not be told to run: %s", strerror(errno));
}

void worker_halt(struct worker *worker, bool whole_slot)
{
    worker->idle_halt_ticks = 0;
    /* The slot's word is for all of its nodes. Those of our SDK go by their process's. */
    if (!worker->pool->manifest->process_isolation || whole_slot)
        slot_set(worker->pool->home.slot, MESH_P_SHUTDOWN, MESH_SHUTDOWN_HALT);
    if (worker->extended)
        channel_halt(worker->pool->channel, worker->nodes);
}

void worker_exit(struct worker *worker, bool terminate)
{
    /* If this is lost, the end of its commands means the same. */
    process_tell(&worker->process, "exit\n");
    process_close_commands(&worker->process);
    if (terminate)
        process_signal(&worker->process, SIGTERM);
}

void worker_note_hang(struct worker *worker, int node)
{
    /* Where our own worker waits for a command would tell nobody anything. */
    if (worker->extended && node >= 0 && !manifest_has_command(worker->pool->manifest) &&
        !host_runs_debugger(worker->pool->home.host))
        stack_request_plan(&worker->stack_request, (uint32_t)node);
}

void worker_kill(struct worker *worker)
{
    if (worker->stack_request.is_planned) {
        channel_halt(worker->pool->channel, worker->nodes);
        stack_request_send(&worker->stack_request, &worker->process, words_of(worker),
                           worker->pool->home.host->loop);
        return;
    }
    /* A debugger is its user's to end. The worker in it exits when its commands do. */
    if (!host_runs_debugger(worker->pool->home.host))
        process_signal(&worker->process, SIGKILL);
    process_close_commands(&worker->process);
}
