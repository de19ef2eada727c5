/* See mesh-worker(3) for all that a task can do. Try: echo world | meshadm call @NAME@ */
#include <mesh/worker.h>

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    static const char hello[] = "hello, ";
    const uint32_t start = sizeof hello - 1;
    mesh_view request = mesh_ctx_request(ctx), response = mesh_ctx_response(ctx);

    (void)arg, (void)user;
    if (op != MESH_OP_REQ)
        return MESH_R_BAD_OP;
    mesh_view_write(response, 0, hello, start);
    mesh_view_write(response, start, mesh_view_ptr(request), mesh_view_len(request));
    mesh_ctx_respond(ctx, start + mesh_view_len(request)); /* or mesh_ctx_fail(ctx, "why") */
    return MESH_R_NONE;
}

int main(void)
{
    /* Set-up that every process needs goes here: opening files, loading a model. */
    mesh_worker_run(&(mesh_worker_program){.task = task});
}
