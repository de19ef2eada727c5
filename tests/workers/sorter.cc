// Ordinary threaded C++. It sorts a request's bytes, and then says how many CPUs it saw.
#include <algorithm>
#include <future>
#include <mesh/worker.h>
#include <stdexcept>
#include <string>
#include <thread>

namespace
{

// The exception has to cross from the thread that finds the NUL.
void sort_on_threads(char *first, char *last, int depth)
{
    if (depth == 0) {
        if (std::find(first, last, '\0') != last)
            throw std::invalid_argument("the text has a NUL");
        std::sort(first, last);
        return;
    }
    char *middle = first + (last - first) / 2;
    std::future<void> half =
        std::async(std::launch::async, sort_on_threads, first, middle, depth - 1);

    sort_on_threads(middle, last, depth - 1);
    half.get();
    std::inplace_merge(first, middle, last);
}

uint32_t task(const mesh_worker_ctx *ctx, uint32_t /*op*/, uint32_t /*arg*/, void * /*user*/)
{
    mesh_view request = mesh_ctx_request(ctx);
    std::string text(reinterpret_cast<char *>(mesh_view_ptr(request)), mesh_view_len(request));

    try {
        sort_on_threads(&text[0], &text[0] + text.size(), 3);
        text += " on " + std::to_string(std::thread::hardware_concurrency());
        mesh_view_write(mesh_ctx_response(ctx), 0, text.data(), text.size());
        mesh_ctx_respond(ctx, static_cast<uint32_t>(text.size()));
    } catch (const std::exception &error) {
        mesh_ctx_fail(ctx, "%s", error.what());
    }
    return MESH_R_NONE;
}

} // namespace

int main()
{
    const mesh_worker_program program = {nullptr, task, nullptr};

    mesh_worker_run(&program);
}
