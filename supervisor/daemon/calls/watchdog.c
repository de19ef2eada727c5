#include "daemon/calls/watchdog.h"

#include "abi/clock.h"
#include "daemon/calls/direct.h"
#include "daemon/calls/dispatch.h"

#define SHORTEST_ROUND_NS NS_PER_MS
#define LONGEST_ROUND_NS  (250 * NS_PER_MS)

void watchdog_time(const struct watchdog_round *round, struct task_timer *timer, int node)
{
    if (timer->seen)
        timer->running_ns += round->elapsed_ns;
    timer->seen = true;
    if (timer->running_ns >= round->limit_ns && !timer->overdue) {
        timer->overdue = true;
        round->on_overdue(round->context, node);
    }
}

static uint64_t round_length(uint64_t limit_ns)
{
    uint64_t length = clock_earlier(limit_ns / 10, LONGEST_ROUND_NS);

    return length > SHORTEST_ROUND_NS ? length : SHORTEST_ROUND_NS;
}

uint64_t watchdog_step(struct watchdog *watchdog, struct dispatch *dispatch, struct direct *direct,
                       struct watchdog_round round, uint64_t now)
{
    uint64_t length = round_length(round.limit_ns);

    if (round.limit_ns == 0)
        return CLOCK_NEVER;
    if (watchdog->watching && now < watchdog->last_round + length)
        return watchdog->last_round + length;

    uint64_t done = direct_done(direct);
    bool quiet = done == watchdog->last_done && !dispatch_has_tickets_out(dispatch);

    /* Before the look: a node that claims after it then finds this, and wakes us. */
    if (quiet)
        STORE_ORDERED(&direct->file->host_not_watching, 1);
    round.elapsed_ns = clock_earlier(now - watchdog->last_round, 2 * length);
    dispatch_time_tasks(dispatch, &round);
    bool busy = direct_time_tasks(direct, &round) || !quiet;
    if (busy)
        STORE_RELAXED(&direct->file->host_not_watching, 0);

    *watchdog = (struct watchdog){.watching = busy, .last_round = now, .last_done = done};
    return busy ? now + length : CLOCK_NEVER;
}
