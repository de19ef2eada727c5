/* The accessors for pipes. */
#include "abi/pipes.h"
#include "worker-sdk/sdk.h"

#include <mesh/abi/fault.h>

static int32_t fault_if_misused(const mesh_worker_ctx *ctx, uint32_t slot, int32_t code)
{
    if (code == MESH_PIPE_NOT_CONNECTED || code == MESH_PIPE_SIZE)
        mesh_sdk_fault(ctx->node, MESH_FAULT_PIPE, slot);
    return code;
}

static int32_t resolve(uint32_t slot, struct inbox *inbox)
{
    return mesh_pipe_resolve(mesh_sdk.box, mesh_sdk.run.slot, slot, inbox);
}

static int32_t resolve_for(uint32_t slot, size_t n, struct inbox *inbox)
{
    int32_t code = resolve(slot, inbox);

    return code == MESH_PIPE_OK && n != inbox->record_bytes ? MESH_PIPE_SIZE : code;
}

int32_t mesh_ctx_push_code(const mesh_worker_ctx *ctx, uint32_t slot, const void *record, size_t n)
{
    struct inbox inbox;

    mesh_sdk_open(OPEN_PIPE_BLOCK);
    uint32_t *flight = mesh_pipe_begin_push(mesh_sdk.box, mesh_sdk.run.slot);
    int32_t code = resolve_for(slot, n, &inbox);
    if (code == MESH_PIPE_OK) {
        if (slot != mesh_sdk.run.slot)
            mesh_sdk_open(OPEN_VIEW_HEAP);
        if (!mesh_inbox_push(&inbox, mesh_sdk.run.slot, record))
            code = MESH_PIPE_NONE;
    }
    mesh_pipe_end_push(flight);
    return fault_if_misused(ctx, slot, code);
}

bool mesh_ctx_push(const mesh_worker_ctx *ctx, uint32_t slot, const void *record, size_t n)
{
    return mesh_ctx_push_code(ctx, slot, record, n) == MESH_PIPE_OK;
}

bool mesh_ctx_pop(const mesh_worker_ctx *ctx, void *record, size_t n)
{
    uint32_t slot = mesh_sdk.run.slot;
    struct inbox inbox;

    if (fault_if_misused(ctx, slot, resolve_for(slot, n, &inbox)) != MESH_PIPE_OK)
        return false;
    if (mesh_inbox_pop(&inbox, record))
        return true;
    /* We may have come to a hole, which only the host can skip. */
    if (mesh_sdk.files.tasks && LOAD_RELAXED(&mesh_sdk.files.tasks->inbox_has_holes) &&
        SWAP_ORDERED(&mesh_sdk.files.tasks->inbox_has_holes, 0))
        mesh_sdk_wake_host();
    return false;
}

bool mesh_ctx_pipe_len(const mesh_worker_ctx *ctx, uint32_t slot, uint32_t *len)
{
    struct inbox inbox;
    bool found = fault_if_misused(ctx, slot, resolve(slot, &inbox)) == MESH_PIPE_OK;

    *len = found ? mesh_inbox_used(&inbox, 0) + mesh_inbox_used(&inbox, 1) : 0;
    return found;
}

bool mesh_ctx_pipe_free(const mesh_worker_ctx *ctx, uint32_t slot, uint32_t *room)
{
    struct inbox inbox;
    bool found = fault_if_misused(ctx, slot, resolve(slot, &inbox)) == MESH_PIPE_OK;

    *room = found ? inbox.cells - mesh_inbox_used(&inbox, 0) : 0;
    return found;
}
