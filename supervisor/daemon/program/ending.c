#include "daemon/program/ending.h"

#include "abi/clock.h"
#include "base/date.h"
#include "daemon/calls/culprit.h"
#include "daemon/program/evidence.h"
#include "sandbox/lacks.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

static enum blame blame_for(enum crash_cause cause)
{
    if (cause == CRASH_OVERDUE || crash_is_for_caller(cause))
        return BLAME_OVERDUE;
    return cause == CRASH_DAMAGE ? BLAME_ANYONE : BLAME_NODES;
}

static struct death death_of(const struct worker *worker)
{
    struct death death = {.nodes = worker->nodes,
                          .is_last = program_of(worker)->workers.running == 1,
                          .blame = blame_for(worker->cause)};

    for (size_t i = 0; worker->extended && worker->running && i < TASK_FILE_NODES / 64; i++)
        death.blamed[i] =
            LOAD_ACQUIRE(&channel_process_words(worker->pool->channel, worker->nodes)->blamed[i]);
    return death;
}

/* What the process was doing, as far as we know. */
static void describe_circumstance(char *out, size_t size, const struct worker *worker,
                                  const struct running_call *culprit)
{
    char call[64] = "";

    if (culprit)
        running_describe(culprit, call, sizeof call);
    if (!worker->was_ready && worker->cause == CRASH_NONE)
        snprintf(out, size, " before it was ready");
    else if (culprit && culprit->kind == CALL_INIT)
        snprintf(out, size, " in init");
    else
        snprintf(out, size, "%s%s", culprit && worker->cause != CRASH_DAMAGE ? " on " : "",
                 worker->cause != CRASH_DAMAGE ? call : "");
}

static bool has_overrun(const struct worker *worker)
{
    const struct manifest *manifest = worker->pool->manifest;

    return worker->overrun > manifest->response_bytes + (uint64_t)manifest->response.len;
}

static void describe_overrun(char *out, size_t size, const char *before,
                             const struct worker *worker)
{
    const struct manifest *manifest = worker->pool->manifest;
    bool has_window = manifest_has_window(manifest);

    snprintf(out, size, "%.40sits response needs at least %" PRIu64 " bytes, and %s is %u)", before,
             worker->overrun, has_window ? "its window" : "response_bytes",
             has_window ? manifest->response.len : manifest->response_bytes);
}

static void describe_remedy(char *out, size_t size, const struct crash *crash,
                            const struct worker *worker)
{
    out[0] = '\0';
    if (crash->cause == CRASH_SIGNAL && has_overrun(worker))
        describe_overrun(out, size, " (", worker);
    else if (!worker->was_ready && worker->lack[0])
        snprintf(out, size, " (" LACKS_ADVICE ")", worker->lack);
    else if (!worker->was_ready && crash->cause == CRASH_EXIT && crash->status == 127)
        snprintf(out, size, " (a shared library or a command is missing%s)",
                 worker->pool->manifest->sandbox ? ", or is not in read_paths" : "");
}

static void describe_crash(struct crash *crash, const struct worker *worker, enum ending ending,
                           const struct running_call *culprit)
{
    char what[sizeof worker->reason], who[32] = "the worker", circumstance[68];
    char remedy[sizeof worker->lack + sizeof LACKS_ADVICE + 4];
    enum role role = worker_member(worker)->role;

    if (ending == ENDING_NOT_READY) {
        crash->cause = CRASH_NOT_READY;
        snprintf(what, sizeof what, "was killed after ready_ms (%u ms)",
                 worker->pool->manifest->ready_ms);
    } else if (worker->cause == CRASH_FAULT && crash_fault_name(worker->fault) &&
               has_overrun(worker)) {
        char before[40];

        crash->cause = CRASH_FAULT;
        snprintf(before, sizeof before, "had a fault (%s: ", crash_fault_name(worker->fault));
        describe_overrun(what, sizeof what, before, worker);
    } else if (worker->cause != CRASH_NONE) {
        crash->cause = worker->cause;
        memcpy(what, worker->reason, sizeof what);
    } else if (worker->process.shortage == SHORTAGE_OWN) {
        crash->cause = CRASH_OUT_OF_MEMORY;
        snprintf(what, sizeof what, "ran out of memory at mem_mb (%u MiB) and was killed",
                 worker->pool->limits.memory_mb);
    } else if (worker->process.shortage == SHORTAGE_GENERAL) {
        crash->cause = CRASH_OUT_OF_MEMORY;
        snprintf(what, sizeof what, "was killed when the machine or the service ran out of memory");
    } else {
        crash->cause = crash->signal ? CRASH_SIGNAL : CRASH_EXIT;
        crash_describe_end(what, sizeof what, worker->process.child.wait_status);
    }
    if (crash->pid > 0)
        snprintf(who, sizeof who, "%s %d",
                 role == ROLE_STANDBY    ? "standby"
                 : role == ROLE_TEMPLATE ? "template"
                                         : "worker",
                 crash->pid);
    describe_circumstance(circumstance, sizeof circumstance, worker, culprit);
    describe_remedy(remedy, sizeof remedy, crash, worker);
    snprintf(crash->message, sizeof crash->message, "%s %s%s%s", who, what, circumstance, remedy);
}

/* The number of the last line that the worker printed before a call's task began. */
static uint64_t last_line_before(const struct worker *worker, const struct running_call *call)
{
    struct log_span span = {worker->process.child.pid, worker->log_start, UINT64_MAX};

    if (!call)
        return span.since;
    if (worker->marked_line > span.since)
        span.since = worker->marked_line;
    return log_last_before(worker->pool->home.log, span,
                           culprit_read(call, program_paths(program_of(worker))).began);
}

/* An interpreter's traceback comes last, as it would on a terminal. */
static void note_last_words(struct crash *crash, const struct worker *worker,
                            const struct running_call *culprit)
{
    const struct log *log = worker->pool->home.log;
    const char *script = worker->backtrace.script;
    uint64_t divide = last_line_before(worker, culprit);

    log_last_words(log, (struct log_span){crash->pid, divide, UINT64_MAX}, crash->output,
                   sizeof crash->output - strlen(script));
    size_t len = strlen(crash->output);
    snprintf(crash->output + len, sizeof crash->output - len, "%s", script + (len == 0 && *script));

    /* The two share the room, so that a list of all reports fits in one reply. */
    size_t room = sizeof crash->output - strlen(crash->output);
    log_last_words(log, (struct log_span){crash->pid, worker->log_start, divide}, crash->earlier,
                   room < sizeof crash->earlier ? room : sizeof crash->earlier);
}

static const struct crash *record_crash(const struct worker *worker, enum ending ending,
                                        const struct running_call *culprit)
{
    struct program *program = program_of(worker);
    const struct pool *pool = worker->pool;
    const struct child *child = &worker->process.child;
    struct crash crash = {
        .id = reports_next_id(&program->host->reports),
        .pid = child->pid,
        .signal = child->dead && WIFSIGNALED(child->wait_status) ? WTERMSIG(child->wait_status) : 0,
        .status =
            child->dead && WIFEXITED(child->wait_status) ? WEXITSTATUS(child->wait_status) : -1,
        .time_ms = date_now_ms(),
        .backtrace = worker->backtrace,
    };

    backtrace_set_origin(&crash.backtrace, pool->code->folder.path, image_name(pool->code),
                         pool->manifest->sandbox && pool->manifest->write_paths.count > 0);
    describe_crash(&crash, worker, ending, culprit);
    note_last_words(&crash, worker, culprit);
    if (worker->pool == program->other)
        upgrade_note_crash(program, &crash);
    return crashes_add(&program->crashes, &crash);
}

static void announce_crash(const struct worker *worker, const struct crash *crash, bool replayable,
                           uint64_t now)
{
    const struct lifecycle *lc = &worker->pool->lifecycle;
    const struct member *member = &lc->members[worker->member];
    char next[96] = "restarting now", hint[48] = "", event[sizeof crash->message + 32];

    if (replayable)
        snprintf(hint, sizeof hint, "; see meshadm replay %" PRIu64, crash->id);
    if (program_of(worker)->is_stand_in)
        snprintf(next, sizeof next, "it was running the probe");
    else if (worker->unfit)
        snprintf(next, sizeof next, "giving up");
    else if (worker->pool == program_of(worker)->other && lc->wanted && lc->failures > 0)
        snprintf(next, sizeof next, "it was the new image's");
    else if (lc->given_up && !lc->manifest->restart)
        snprintf(next, sizeof next, "giving up, since restart = \"never\"");
    else if (lc->given_up)
        snprintf(next, sizeof next, "giving up after max_failures (%u) in a row",
                 lc->manifest->max_failures);
    else if (!lc->wanted)
        snprintf(next, sizeof next, "it was stopping anyway");
    else if (member->role == ROLE_NONE)
        snprintf(next, sizeof next, "it was being scaled away");
    else if (member->role == ROLE_ACTIVE && lc->manifest->standby &&
             worker->pool->workers[lc->count - 1])
        snprintf(next, sizeof next, "the standby takes over");
    else if (member->deadline > now)
        snprintf(next, sizeof next, "restarting in %" PRIu64 " ms",
                 (member->deadline - now) / NS_PER_MS);
    log_note(worker->pool->home.log, "%s; %s (crash %" PRIu64 ")%s", crash->message, next,
             crash->id, hint);
    snprintf(event, sizeof event, "%s (crash %" PRIu64 ")", crash->message, crash->id);
    events_add(worker->pool->home.host->logs.events, worker->pool->manifest->name, "crashed",
               crash_kind(crash), event);
}

static const struct running_call *
find_culprit(const struct worker *worker, const struct death *death, struct running_calls *running)
{
    running->count = 0;
    if (worker->running)
        running_list(running, program_paths(program_of(worker)));
    return running_find_culprit(running, death);
}

bool ending_must_wait(struct worker *worker, void (*done)(struct request_copy *copy))
{
    struct death death = death_of(worker);
    struct running_calls running;
    const struct running_call *culprit = find_culprit(worker, &death, &running);

    return ending_is_crash(worker_member(worker)->ending) && culprit &&
           worker->cause != CRASH_DAMAGE && evidence_copy_ahead(worker, culprit, done);
}

void ending_settle(struct worker *worker)
{
    struct program *program = program_of(worker);
    const struct child *child = &worker->process.child;
    struct death death = death_of(worker);
    struct running_calls running;
    uint64_t now = clock_now();
    char message[128] = "the worker exited";
    const struct running_call *culprit = find_culprit(worker, &death, &running);
    enum ending ending = lifecycle_ended(&worker->pool->lifecycle, worker->member,
                                         culprit && call_is_a_callers(culprit->kind), now);

    if (worker->unfit)
        lifecycle_give_up(&worker->pool->lifecycle);
    pool_note_end(worker->pool, worker->member, child->wait_status, ending_is_crash(ending));
    if (ending_is_crash(ending)) {
        death.crash = record_crash(worker, ending, culprit);
        death.message = death.crash->message;
        /* After damage it is only a guess. */
        bool replayable =
            evidence_collect(worker, death.crash, worker->cause != CRASH_DAMAGE ? culprit : NULL);
        announce_crash(worker, death.crash, replayable, now);
    } else {
        death.blame = BLAME_NOBODY;
        death.message = message;
    }
    if (ending == ENDING_FORCED) {
        snprintf(message, sizeof message,
                 "worker %d did not stop within stop_ms (%u ms), and was killed", child->pid,
                 worker->pool->manifest->stop_ms);
        log_note(program->log, "%s", message);
    }
    if (!worker->running)
        return;
    death.retries = program_is_active(program) ? worker->pool->manifest->retries : 0;
    /* So that no retry is claimed by another process on a view that is about to be reset. */
    if (pool_view_state(worker->pool) != VIEW_READY &&
        channel_gate(worker->pool->channel) == GATE_OPEN)
        channel_set_gate(worker->pool->channel, GATE_PAUSED);
    running_settle(&running, program_paths(program), &death);
}
