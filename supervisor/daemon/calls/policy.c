#include "daemon/calls/policy.h"

#include "abi/clock.h"
#include "base/array.h"

#include <mesh/abi/ops.h>
#include <stdlib.h>

static bool adds_tasks(const struct manifest *manifest)
{
    return manifest->policy == MESH_POLICY_CONTINUOUS || manifest->policy == MESH_POLICY_PERIODIC;
}

bool policy_prepare(struct policy *policy, const struct manifest *manifest, struct error *error)
{
    if (policy->calls || !adds_tasks(manifest))
        return true;
    policy->calls = calloc(MESH_PROG_RING, sizeof *policy->calls);
    return policy->calls || error_set(error, "out of memory");
}

static void on_answer(struct call *call, const struct verdict *verdict)
{
    struct policy_call *used = CONTAINER_OF(call, struct policy_call, call);

    (void)verdict;
    used->policy->in_use--;
    used->policy = NULL;
}

static void submit_batch(struct policy *policy, struct dispatch *dispatch, uint32_t count)
{
    const struct slot *slot = dispatch->slot;
    uint32_t arg = 0;

    if (slot->manifest->arg_mode == MESH_ARG_VIEW_U32)
        arg = mesh_mailbox_get(slot_view(slot), slot->manifest->arg_off);
    for (struct policy_call *next = policy->calls; count > 0; next++) {
        if (next->policy)
            continue;
        *next = (struct policy_call){
            {.kind = CALL_POLICY, .op = MESH_OP_TASK, .arg = arg++, .answer = on_answer}, policy};
        policy->in_use++;
        dispatch_submit(dispatch, &next->call);
        count--;
    }
}

uint64_t policy_submit(struct policy *policy, struct dispatch *dispatch, uint64_t now)
{
    const struct manifest *manifest = dispatch->slot->manifest;

    if (!adds_tasks(manifest) || (manifest->batch && policy->in_use > 0))
        return CLOCK_NEVER;
    if (manifest->policy == MESH_POLICY_CONTINUOUS) {
        if (policy->in_use < manifest->fanout) /* an upgrade may have lowered it */
            submit_batch(policy, dispatch, manifest->fanout - policy->in_use);
        return CLOCK_NEVER;
    }
    if (now < policy->due)
        return policy->due;
    if (policy->in_use + manifest->fanout > MESH_PROG_RING)
        return CLOCK_NEVER;

    /* It keeps the beat through a little lateness, and starts afresh after missing one. */
    uint64_t period = NS_PER_S / manifest->hz;
    submit_batch(policy, dispatch, manifest->fanout);
    policy->due = (now - policy->due < period ? policy->due : now) + period;
    return policy->due;
}

void policy_free(struct policy *policy)
{
    free(policy->calls);
}
