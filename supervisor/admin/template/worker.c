/*
 * A worker. mesh-worker(3) describes all that a task can do. Try it with:
 *
 *     echo world | meshadm call @NAME@
 *     meshadm task @NAME@ 0 5
 */
#include <mesh/worker.h>

/* As program.toml names them: an offset in the view, and a counter. */
enum {
    TOTAL = 0,
    GREETINGS = 0
};

/* Runs once per view, and not again when the process is restarted. */
static void init(const mesh_worker_ctx *ctx, void *user)
{
    (void)user;
    mesh_ctx_set_u32(ctx, TOTAL, 0);
}

static uint32_t greet(const mesh_worker_ctx *ctx)
{
    static const char hello[] = "hello, ";
    const uint32_t start = sizeof hello - 1;
    mesh_view request = mesh_ctx_request(ctx);
    mesh_view response = mesh_ctx_response(ctx);
    uint32_t len = mesh_view_len(request);

    if (start + len > mesh_view_len(response)) {
        /* The caller gets this message, and the worker goes on. */
        mesh_ctx_fail(ctx, "a name of %u bytes leaves no room for the greeting", len);
        return MESH_R_NONE;
    }
    mesh_view_write(response, 0, hello, start);
    mesh_view_write(response, start, mesh_view_ptr(request), len);
    mesh_ctx_respond(ctx, start + len);
    mesh_ctx_count(ctx, GREETINGS, 1);
    return MESH_R_NONE;
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    (void)user;
    switch (op) {
    case MESH_OP_REQ:
        return greet(ctx);
    case MESH_OP_TASK:
        return mesh_view_add_u32(mesh_ctx_view(ctx), TOTAL, arg) + arg;
    default:
        return MESH_R_BAD_OP;
    }
}

int main(void)
{
    /* Set-up that every process needs goes here: opening files, loading a model. */
    const mesh_worker_program program = {init, task, NULL};

    mesh_worker_run(&program);
}
