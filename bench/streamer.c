/* The program of the rows of streams. */
#include "bench/streamer.h"

#include "abi/clock.h"

#include <mesh/worker.h>

static void stamp_after(uint8_t *piece, uint64_t gap_ns)
{
    uint64_t now = clock_now();

    for (uint64_t until = now + gap_ns; now < until;)
        now = clock_now();
    memcpy(piece, &now, sizeof now);
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    static uint8_t piece[STREAMER_LARGEST];
    struct stream_order order;

    (void)arg, (void)user;
    if (op != MESH_OP_REQ)
        return MESH_R_BAD_OP;
    mesh_view_read(mesh_ctx_request(ctx), 0, &order, sizeof order);
    for (uint64_t i = 0; i < order.count; i++) {
        if (order.gap_ns > 0)
            stamp_after(piece, order.gap_ns);
        streamer_mark(piece, order.size, i);
        if (!mesh_ctx_emit(ctx, piece, order.size))
            break;
    }
    mesh_view_write(mesh_ctx_response(ctx), 0, &order, sizeof order);
    mesh_ctx_respond(ctx, sizeof order);
    return MESH_R_NONE;
}

int main(void)
{
    mesh_worker_run(&(mesh_worker_program){.task = task});
}
