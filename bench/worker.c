/* The program that meshvisor runs in every row. Its argument is how long set-up takes, in ms. */
#include "abi/clock.h"
#include "bench/payload.h"

#include <mesh/worker.h>
#include <stdlib.h>
#include <unistd.h>

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    (void)arg;
    (void)user;
    if (op == PAYLOAD_OP_PID)
        return (uint32_t)getpid();
    if (op != MESH_OP_REQ)
        return MESH_R_BAD_OP;

    mesh_view request = mesh_ctx_request(ctx);
    mesh_view response = mesh_ctx_response(ctx);
    uint32_t len = mesh_view_len(request);

    if (len % PAYLOAD_SMALL != 0 || mesh_view_len(response) < sizeof(struct answer))
        return MESH_R_BAD_OP;
    payload_answer(mesh_view_ptr(request), len, mesh_view_ptr(response));
    mesh_ctx_respond(ctx, sizeof(struct answer));
    return MESH_R_NONE;
}

int main(int argc, char **argv)
{
    const mesh_worker_program program = {.task = task};

    if (argc > 1) {
        struct timespec set_up = clock_timespec(strtoul(argv[1], NULL, 10) * NS_PER_MS);

        nanosleep(&set_up, NULL);
    }
    mesh_worker_run(&program);
}
