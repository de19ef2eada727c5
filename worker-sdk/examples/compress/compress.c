/* A worker that runs libzstd on its requests, in place: it reads and writes the mailbox directly.
 */
#include <mesh/worker.h>
#include <zstd.h>

/* As program.toml names them. */
enum {
    BYTES_IN = 0,
    BYTES_OUT = 8,
    REQUESTS = 0
};

static void add(const mesh_worker_ctx *ctx, uint32_t field, uint64_t n)
{
    mesh_ctx_set_u64(ctx, field, mesh_ctx_view_u64(ctx, field) + n);
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t level, void *user)
{
    ZSTD_CCtx *zstd = user;
    mesh_view in = mesh_ctx_request(ctx), out = mesh_ctx_response(ctx);

    if (op != MESH_OP_REQ)
        return MESH_R_BAD_OP;
    if (level > (uint32_t)ZSTD_maxCLevel())
        level = (uint32_t)ZSTD_maxCLevel();
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel, (int)level);
    size_t len = ZSTD_compress2(zstd, mesh_view_ptr(out), mesh_view_len(out), mesh_view_ptr(in),
                                mesh_view_len(in));
    if (ZSTD_isError(len))
        mesh_worker_panic("zstd: %s", ZSTD_getErrorName(len));

    add(ctx, BYTES_IN, mesh_view_len(in));
    add(ctx, BYTES_OUT, len);
    mesh_ctx_count(ctx, REQUESTS, 1);
    mesh_ctx_respond(ctx, (uint32_t)len);
    return MESH_R_NONE;
}

int main(void)
{
    /* Here and not in init, since each process needs one. The window admits one request at a time.
     */
    ZSTD_CCtx *zstd = ZSTD_createCCtx();

    if (!zstd)
        mesh_worker_panic("out of memory");
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);
    mesh_worker_run(&(mesh_worker_program){NULL, task, zstd});
}
