#include "daemon/calls/death.h"

static bool is_blamed(const struct death *death, uint32_t node)
{
    return death->blamed[node / 64] >> node % 64 & 1;
}

bool death_blames(const struct death *death, const struct running_call *call)
{
    if (call->is_guess || death->blame == BLAME_ANYONE)
        return true;
    if (death->blame != BLAME_NODES)
        return death->blame == BLAME_OVERDUE && call->timer->overdue != OVERDUE_NOT;
    if (call->node < 0 || is_blamed(death, (uint32_t)call->node))
        return true;
    for (uint32_t i = 0; i < death->nodes.count; i++)
        if (is_blamed(death, death->nodes.first + i))
            return false;
    return true; /* the culprit is unknown */
}

struct fate death_fate(const struct death *death, const struct running_call *call)
{
    struct fate fate = {
        .is_blamed = death_blames(death, call),
        .retries = call->has_emitted ? 0 : death->retries,
        .verdict = {.status = MESHPB__STATUS__CRASHED,
                    .started = true,
                    .message = death->message,
                    .crash = death->crash},
    };

    if (!fate.is_blamed || call->is_guess || death->blame == BLAME_ANYONE) {
        fate.verdict.status = MESHPB__STATUS__INTERRUPTED;
    } else if (death->blame == BLAME_OVERDUE && call->timer->overdue != OVERDUE_TASK_MS) {
        fate.verdict.status = MESHPB__STATUS__TIMED_OUT;
        fate.retries = 0;
    }
    return fate;
}

bool fate_allows_retry(const struct fate *fate, uint32_t *tries)
{
    return fate->is_blamed ? (*tries)++ < fate->retries : fate->retries > 0;
}
