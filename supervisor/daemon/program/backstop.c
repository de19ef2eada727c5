#include "daemon/program/backstop.h"

#include "abi/clock.h"

#define BUSY_NS (NS_PER_S / 4) /* of a tick */

enum {
    MOST_STRIKES = 5
};

static bool has_answered(const struct worker *worker, const struct audit *audit)
{
    for (uint32_t node = worker->nodes.first; node < worker->nodes.first + worker->nodes.count;
         node++)
        if (audit->answerers[node / 64] >> node % 64 & 1)
            return true;
    return false;
}

enum claim {
    CLAIMS_NOTHING,
    CLAIMS_FALSELY,
    CLAIMS_RIGHTLY
};

static enum claim best_claim(const struct worker *worker, const struct running_calls *running)
{
    enum claim best = CLAIMS_NOTHING;

    for (const struct running_call *call = running->list; call < running->list + running->count;
         call++) {
        if (!worker->running || !nodes_hold(worker->nodes, call))
            continue;
        if ((!call->on_page || call->page) && call->timer->overdue == OVERDUE_NOT)
            return CLAIMS_RIGHTLY;
        best = CLAIMS_FALSELY;
    }
    return best;
}

/* A keeper runs no task. One that has never run has had no input, and one that is ending has a
 * deadline. */
static bool is_watched(const struct worker *worker)
{
    enum phase phase = worker_member(worker)->phase;

    return worker->pool->manifest->sandbox && !manifest_isolates_calls(worker->pool->manifest) &&
           worker->gen != 0 && phase != PHASE_EXITING && phase != PHASE_KILLED;
}

/* NULL for none. */
static const char *offence_of(const struct worker *worker, const struct audit *audit,
                              enum claim claim, uint64_t used_ns)
{
    if (used_ns >= BUSY_NS)
        return "kept a core busy with no call in hand";
    if (claim == CLAIMS_FALSELY)
        return "claimed to run a call that it did not have";
    /* One in the background may rightly get no CPU for as long as others want it. */
    return worker->running && audit->calls_wait && !worker->pool->manifest->background
               ? "left calls waiting"
               : NULL;
}

static void judge(struct worker *worker, const struct audit *audit,
                  const struct running_calls *running)
{
    enum claim claim = best_claim(worker, running);
    uint64_t cpu_ns = usage_own_cpu_ns(worker), before = worker->standing.cpu_ns;
    const char *offence = offence_of(worker, audit, claim, cpu_ns > before ? cpu_ns - before : 0);
    uint32_t strikes = worker->standing.strikes;

    if (claim == CLAIMS_RIGHTLY || (worker->running && has_answered(worker, audit)))
        strikes = 0;
    else if (offence)
        strikes++;
    else if (strikes > 0)
        strikes--;
    worker_note_standing(worker, (struct standing){cpu_ns, strikes});
    if (offence && strikes > MOST_STRIKES)
        worker_condemn(worker, CRASH_PROTOCOL, "was killed, because for %d s it %s", MOST_STRIKES,
                       offence);
}

void backstop_tick(struct program *program)
{
    struct audit audit = {0};
    struct running_calls running;
    uint32_t cursor = 0;

    /* A debugger's user may keep a worker from its calls for as long as they like. */
    if (host_runs_debugger(program->host))
        return;
    running.count = 0;
    if (program->installed->manifest->sandbox) {
        audit = running_audit(program_paths(program));
        running_list(&running, program_paths(program));
        running_check_owners(&running, program_paths(program));
    }
    for (struct worker *worker; (worker = program_next_worker(program, &cursor));)
        if (is_watched(worker))
            judge(worker, &audit, &running);
}
