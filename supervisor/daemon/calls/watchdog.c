#include "daemon/calls/watchdog.h"

#include "abi/clock.h"

#define SHORTEST_GAP_NS NS_PER_MS
#define LONGEST_GAP_NS  (250 * NS_PER_MS)
#define TICK_NS         NS_PER_S

enum {
    LONG_LIMIT_MS = 5000 /* the tick comes soon enough to find a task that has this long */
};

/* 0 is no limit. */
static uint32_t shorter(uint32_t ms, uint32_t limit_ms)
{
    return limit_ms > 0 && limit_ms < ms ? limit_ms : ms;
}

static bool has_passed(uint64_t ns, uint32_t limit_ms)
{
    return limit_ms > 0 && ns >= limit_ms * NS_PER_MS;
}

static enum overdue judge(const struct running_call *call, const struct manifest *manifest)
{
    const struct task_timer *timer = call->timer;

    if (call->kind == CALL_INIT || call->is_guess) /* ready_ms bounds the first */
        return OVERDUE_NOT;
    if (has_passed(timer->running_ns, timer->task_ms))
        return OVERDUE_TASK_MS;
    if (has_passed(timer->running_ns, call->limit_ms) || timer->overdue == OVERDUE_LIMIT)
        return OVERDUE_LIMIT;
    return has_passed(timer->unwanted_ns, manifest->cancel_ms) ? OVERDUE_ABANDONED : OVERDUE_NOT;
}

static void time_task(const struct running_call *call, uint64_t elapsed, uint64_t now)
{
    struct task_timer *timer = call->timer;

    if (timer->seen && !call->is_held_up)
        timer->running_ns += elapsed;
    else if (!call->is_held_up && call->started != 0 && call->started < now)
        timer->running_ns = clock_earlier(now - call->started, elapsed);
    timer->unwanted_ns = timer->was_unwanted && !call->is_wanted ? timer->unwanted_ns + elapsed : 0;
    timer->was_unwanted = !call->is_wanted;
    timer->seen = true;
}

/* Before the look: a node that starts a task after it then finds the word raised, and wakes us. */
static bool relax_if_quiet(struct watchdog *watchdog, struct paths paths, uint32_t shortest_ms)
{
    uint64_t now = clock_now();
    uint32_t *word = &paths.direct->files->file->watched_ms;
    uint32_t watched = LOAD_ORDERED(word);
    uint64_t done = paths.direct->done + paths.dispatch->done;

    if (done != watchdog->done || watched != watchdog->watched_ms)
        watchdog->busy_at = now;
    bool is_quiet = now - watchdog->busy_at >= clock_earlier(watchdog->gap, LONGEST_GAP_NS);
    if (is_quiet || watchdog->may_relax || watched == 0) {
        watched = is_quiet && shortest_ms < LONG_LIMIT_MS ? WATCHED_NOT : shortest_ms;
        STORE_ORDERED(word, watched);
    }
    watchdog->may_relax = false;
    watchdog->watched_ms = watched;
    watchdog->done = done;
    return is_quiet;
}

static void note_longest(struct watchdog *watchdog, const struct running_calls *running)
{
    const struct running_call *longest = NULL;

    for (const struct running_call *call = running->list; call < running->list + running->count;
         call++)
        if (!longest || call->timer->running_ns > longest->timer->running_ns)
            longest = call;
    watchdog->longest_ms = longest ? longest->timer->running_ns / NS_PER_MS : 0;
    if (watchdog->longest_ms > 0)
        running_describe(longest, watchdog->longest, sizeof watchdog->longest);
}

uint64_t watchdog_look(struct watchdog *watchdog, struct running_calls *running, struct paths paths,
                       const struct manifest *manifest)
{
    uint32_t shortest_ms = shorter(shorter(LONG_LIMIT_MS, manifest->task_ms), manifest->cancel_ms);
    bool is_quiet = relax_if_quiet(watchdog, paths, shortest_ms);

    running_list(running, paths);
    /* Afterwards, or a task that began meanwhile would seem older than it is. */
    uint64_t now = clock_now();
    uint64_t elapsed = clock_earlier(now - watchdog->looked, 2 * watchdog->gap);
    for (const struct running_call *call = running->list; call < running->list + running->count;
         call++) {
        if (!call->timer->seen)
            call->timer->task_ms = manifest->task_ms;
        time_task(call, elapsed, now);
        call->timer->overdue = judge(call, manifest);
        shortest_ms = shorter(shorter(shortest_ms, call->limit_ms), call->timer->task_ms);
    }
    note_longest(watchdog, running);
    watchdog->looked = now;
    if (running->count > 0 || dispatch_has_tickets_out(paths.dispatch)) {
        watchdog->busy_at = now;
    } else if (is_quiet) {
        watchdog->gap = TICK_NS;
        return CLOCK_NEVER;
    }
    shortest_ms = shorter(shorter(shortest_ms, watchdog->watched_ms),
                          dispatch_shortest_limit(paths.dispatch));
    watchdog->gap = clock_earlier(shortest_ms * NS_PER_MS / 10, LONGEST_GAP_NS);
    if (watchdog->gap < SHORTEST_GAP_NS)
        watchdog->gap = SHORTEST_GAP_NS;
    return now + watchdog->gap;
}
