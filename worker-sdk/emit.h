/*
 * A task's pieces. For a caller that wants a stream they go into its page's ring. For any other
 * they are joined in private memory, since the task may be using its response's room meanwhile.
 */
#ifndef WORKER_EMIT_H
#define WORKER_EMIT_H

#include "abi/stream.h"

#include <mesh/worker.h>

/* Start from zero. */
struct emission {
    bool has_begun;
    bool is_cut;         /* a piece was not sent, so no later one is, and the call cannot succeed */
    const char *trouble; /* why, unless the call was cancelled */
    struct stream_writer writer; /* its ring has no bytes unless this is a stream */
    uint8_t *joined;
    size_t joined_len, joined_capacity;
};

#define EMIT_NO_ROOM "the worker has no memory or address space left for its pieces"

/* Ends it with a failure, or as cancelled if `trouble` is NULL. Returns false. */
bool mesh_sdk_cut_emission(const mesh_worker_ctx *ctx, const char *trouble);

/* After a task whose emission has begun: completes its answer, and starts from zero again. */
void mesh_sdk_end_emission(const mesh_worker_ctx *ctx);

#endif
