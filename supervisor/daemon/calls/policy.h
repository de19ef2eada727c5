/* The tasks that a program gets without being called: `continuous` and `periodic`. */
#ifndef CALLS_POLICY_H
#define CALLS_POLICY_H

#include "daemon/calls/dispatch.h"

struct policy {
    /* They queue with callers' calls, so neither can starve the other. One ringful is the most. */
    struct policy_call {
        struct call call;
        struct policy *policy; /* NULL while it is unused */
    } * calls;
    uint32_t in_use;
    uint64_t due; /* of the next periodic batch */
};

/* Start from zero, and call this for each manifest that the slot is to have. */
bool policy_prepare(struct policy *policy, const struct manifest *manifest, struct error *error);

/* Submits what is due. Returns when to call it again, if that is not on the next verdict. */
uint64_t policy_submit(struct policy *policy, struct dispatch *dispatch, uint64_t now);

void policy_free(struct policy *policy);

#endif
