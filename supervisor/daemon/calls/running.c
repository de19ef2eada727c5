#include "daemon/calls/running.h"

#include <inttypes.h>
#include <stdio.h>

void running_list(struct running_calls *running, struct paths paths)
{
    running->count = 0;
    direct_list_running(paths.direct, running);
    dispatch_list_running(paths.dispatch, running);
    for (struct running_call *call = running->list; call < running->list + running->count; call++)
        call->has_emitted = call->node >= 0 && direct_has_emitted(paths.direct, call->node);
}

void running_describe(const struct running_call *call, char *out, size_t size)
{
    if (call->kind == CALL_INIT)
        snprintf(out, size, "init");
    else if (call->on_page && !call->page)
        snprintf(out, size, "a call whose page was written over");
    else if (call->kind == CALL_REQUEST)
        snprintf(out, size, "request %u, with arg %u", call->ticket, call->arg);
    else if (call->kind == CALL_JOB)
        snprintf(out, size, "job item %" PRIu64, call->item);
    else
        snprintf(out, size, "task %u, with op %u and arg %u", call->ticket, call->op, call->arg);
}

/* 0 for one that is not to blame. */
static unsigned suspicion(const struct running_call *call, const struct death *death)
{
    if (!nodes_hold(death->nodes, call) || !death_blames(death, call))
        return 0;
    return 1 + call_is_a_callers(call->kind) +
           (death->blame == BLAME_OVERDUE ? 2 * call->timer->overdue : 0);
}

const struct running_call *running_find_culprit(const struct running_calls *running,
                                                const struct death *death)
{
    const struct running_call *culprit = NULL;

    for (const struct running_call *call = running->list; call < running->list + running->count;
         call++)
        if (suspicion(call, death) > (culprit ? suspicion(culprit, death) : 0))
            culprit = call;
    return culprit;
}

void running_settle(const struct running_calls *running, struct paths paths,
                    const struct death *death)
{
    bool held_any = false;

    /* Newest first, since a ticket that is to run again goes to the front of its queue. */
    for (size_t i = running->count; i-- > 0;) {
        const struct running_call *call = &running->list[i];

        /* On a damaged ring any process may hold any ticket, so they wait for the last to die. */
        if (call->is_guess ? !death->is_last : !nodes_hold(death->nodes, call))
            continue;
        held_any |= !call->on_page || call->page;
        struct fate fate = death_fate(death, call);
        if (call->on_page)
            direct_settle(paths.direct, call, &fate);
        else
            dispatch_settle(paths.dispatch, call, &fate);
    }
    if (death->crash && !held_any)
        direct_suspect_queued(paths.direct, death);
}

struct audit running_audit(struct paths paths)
{
    struct audit audit = {0};

    direct_audit(paths.direct, &audit);
    dispatch_audit(paths.dispatch, &audit);
    return audit;
}

void running_check_owners(const struct running_calls *running, struct paths paths)
{
    for (const struct running_call *call = running->list; call < running->list + running->count;
         call++)
        if (!call->on_page && call->node >= 0 && !paths.direct->nodes[call->node].runs)
            dispatch_note_damage(paths.dispatch);
}

void running_expire(const struct running_call *call, struct paths paths)
{
    if (call->on_page)
        direct_expire(paths.direct, call);
    else
        dispatch_expire(paths.dispatch, call);
}
