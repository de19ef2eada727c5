#include "daemon/program/rest.h"

#include "abi/clock.h"
#include "daemon/program/program.h"

enum {
    CALM_TICKS = 5 /* enough to trim a page, take it from its file, and close that */
};

/* Whether its ticks count toward something, or its view can change without its workers. */
static bool needs_ticks(const struct program *program)
{
    const struct manifest *manifest = program->pool->manifest;
    uint32_t cursor = 0;

    if (program->other || manifest->persist || manifest->inbox.capacity > 0 ||
        preload_wants_renewal(&program->pool->preload))
        return true;
    for (const struct worker *worker; (worker = program_next_worker(program, &cursor));)
        if (worker_member(worker)->phase == PHASE_HALTING || worker->standing.strikes > 0)
            return true;
    return false;
}

static bool is_resting(const struct rest *rest)
{
    return rest->calm_ticks == CALM_TICKS;
}

static bool has_stirred(struct program *program)
{
    struct rest *rest = &program->rest;
    uint64_t before = rest->cpu_ns;

    if (rest->steps > rest->had_tick || program->deadline != CLOCK_NEVER)
        return true;
    if (is_resting(rest) && !rest->needs_glance)
        return false;
    return !usage_sum_clocks(&program->totals.usage, &rest->cpu_ns) || rest->cpu_ns != before ||
           channel_callers_have_stirred(program->pool->channel);
}

bool rest_look(struct program *program, bool is_due_anyway)
{
    struct rest *rest = &program->rest;

    if (has_stirred(program) || (!is_resting(rest) && needs_ticks(program))) {
        rest->calm_ticks = 0;
    } else if (!is_resting(rest)) {
        rest->calm_ticks++;
        rest->needs_glance =
            program->pool->manifest->sandbox || channel_has_callers(program->pool->channel);
    }
    rest->steps = 0;
    rest->had_tick = is_due_anyway || !is_resting(rest);
    return rest->had_tick;
}
