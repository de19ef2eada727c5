/* One call on a task page, from its claim to its answer. */
#ifndef WORKER_PAGE_CALL_H
#define WORKER_PAGE_CALL_H

#include "worker-sdk/request_room.h"
#include "worker-sdk/response_room.h"
#include "worker-sdk/sdk.h"

/* All that a node keeps for such calls, while it runs. */
struct page_calls {
    struct page_claim claim;
    uint32_t op, arg, flags, callers_cpu, stamp; /* each of the caller's words is read once */
    uint64_t deadline;
    uint64_t done;
    struct node_tally *tally;
    struct request_room request;
    struct response_room response;
    struct maps maps;
};

void mesh_sdk_open_calls(mesh_worker_ctx *ctx);
void mesh_sdk_close_calls(mesh_worker_ctx *ctx);

/*
 * Readies the task for the claim. `back_to_back` if it follows quick tasks with no pause. False if
 * the call was refused, and so is over.
 */
bool mesh_sdk_begin_call(const mesh_worker_ctx *ctx, bool back_to_back);

/* `is_quick` if the tasks before it were. */
void mesh_sdk_answer_call(const mesh_worker_ctx *ctx, uint32_t result, bool is_quick);

#endif
