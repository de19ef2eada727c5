// See mesh-worker(3) for all that a task can do. Try: echo world | meshadm call @NAME@
#include <exception>
#include <mesh/worker.h>
#include <string>
#include <string_view>

// An exception fails this call alone, and the caller gets its what().
static std::string handle(std::string_view request)
{
    return std::string("hello, ").append(request);
}

static void answer(const mesh_worker_ctx *ctx)
{
    const mesh_view request = mesh_ctx_request(ctx);
    const std::string response =
        handle({reinterpret_cast<const char *>(mesh_view_ptr(request)), mesh_view_len(request)});

    mesh_view_write(mesh_ctx_response(ctx), 0, response.data(), response.size());
    mesh_ctx_respond(ctx, static_cast<uint32_t>(response.size()));
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t /*arg*/, void * /*user*/)
{
    if (op != MESH_OP_REQ)
        return MESH_R_BAD_OP;
    // An exception that left the task would crash the worker.
    try {
        answer(ctx);
    } catch (const std::exception &error) {
        mesh_ctx_fail(ctx, "%s", error.what());
    } catch (...) {
        mesh_ctx_fail(ctx, "the task threw something that is not a std::exception");
    }
    return MESH_R_NONE;
}

int main()
{
    mesh_worker_program program = {};

    // Set-up that every process needs goes here: opening files, loading a model.
    program.task = task;
    mesh_worker_run(&program);
}
