/* A worker that runs libzstd on its requests, in place in the caller's shared memory. */
#include <mesh/worker.h>
#include <zstd.h>

/* As program.toml names them. */
enum {
    BYTES_IN = 0,
    BYTES_OUT = 8,
    REQUESTS = 0
};

/* Every process shares the view, so a load and then a store would lose some of the total. */
static void add(const mesh_worker_ctx *ctx, uint32_t field, uint64_t n)
{
    void *total = mesh_view_ptr(mesh_ctx_view(ctx)) + field;

    __atomic_fetch_add((uint64_t *)total, n, __ATOMIC_RELAXED);
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t level, void *user)
{
    ZSTD_CCtx *zstd = user;
    mesh_view in = mesh_ctx_request(ctx), out = mesh_ctx_response(ctx);

    if (op != MESH_OP_REQ)
        return MESH_R_BAD_OP;
    if (level > (uint32_t)ZSTD_maxCLevel())
        level = (uint32_t)ZSTD_maxCLevel();
    /* After an error the context is still in its frame, and would keep that frame's level. */
    ZSTD_CCtx_reset(zstd, ZSTD_reset_session_only);
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel, (int)level);
    size_t len = ZSTD_compress2(zstd, mesh_view_ptr(out), mesh_view_len(out), mesh_view_ptr(in),
                                mesh_view_len(in));
    if (ZSTD_isError(len)) {
        mesh_ctx_fail(ctx, "zstd: %s", ZSTD_getErrorName(len));
        return MESH_R_NONE;
    }

    add(ctx, BYTES_IN, mesh_view_len(in));
    add(ctx, BYTES_OUT, len);
    mesh_ctx_count(ctx, REQUESTS, 1);
    mesh_ctx_respond(ctx, (uint32_t)len);
    return MESH_R_NONE;
}

int main(void)
{
    /* Here and not in init, since each process needs one. It has one node, so no lock. */
    ZSTD_CCtx *zstd = ZSTD_createCCtx();

    if (!zstd)
        mesh_worker_panic("out of memory");
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);
    mesh_worker_run(&(mesh_worker_program){NULL, task, zstd});
}
