/*
 * FLAWED ON PURPOSE, for the demo. Do not copy it.
 *
 * It counts the words of a request by pasting that into a shell command, so a request with a quote
 * in it runs what it likes. That stands for any bug by which an input takes a worker over.
 */
#include <mesh/worker.h>
#include <stdio.h>

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    mesh_view in = mesh_ctx_request(ctx), out = mesh_ctx_response(ctx);
    char command[8192];

    (void)arg, (void)user;
    if (op != MESH_OP_REQ)
        return MESH_R_BAD_OP;
    snprintf(command, sizeof command, "exec 2>&1; echo '%.*s' | wc -w", (int)mesh_view_len(in),
             (const char *)mesh_view_ptr(in));

    FILE *shell = popen(command, "r"); /* NOLINT(cert-env33-c): this is the flaw */
    if (!shell) {
        mesh_ctx_fail(ctx, "cannot start a shell");
        return MESH_R_NONE;
    }
    mesh_ctx_respond(ctx, (uint32_t)fread(mesh_view_ptr(out), 1, mesh_view_len(out), shell));
    pclose(shell);
    return MESH_R_NONE;
}

int main(void)
{
    mesh_worker_run(&(mesh_worker_program){.task = task});
}
