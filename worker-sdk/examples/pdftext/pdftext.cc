// A worker in C++ that extracts a PDF's text, with poppler. Nothing here knows of the sandbox.
#include <memory>
#include <mesh/worker.h>
#include <poppler-document.h>
#include <poppler-page.h>
#include <stdexcept>

namespace
{

std::unique_ptr<poppler::document> load(mesh_view file)
{
    std::unique_ptr<poppler::document> document(
        poppler::document::load_from_raw_data(reinterpret_cast<const char *>(mesh_view_ptr(file)),
                                              static_cast<int>(mesh_view_len(file))));

    if (!document)
        throw std::runtime_error("not a PDF file, or a damaged one");
    if (document->is_locked())
        throw std::runtime_error("the file needs a password");
    return document;
}

poppler::byte_array text_of(const poppler::document &document, int index)
{
    std::unique_ptr<poppler::page> page(document.create_page(index));

    if (!page)
        throw std::runtime_error("page " + std::to_string(index + 1) + " is damaged");
    return page->text(poppler::rectf(), poppler::page::non_raw_non_physical_layout).to_utf8();
}

// A caller that wants a stream reads the first page while we work on the second.
void extract(const poppler::document &document, const mesh_worker_ctx *ctx)
{
    for (int i = 0; i < document.pages(); i++) {
        poppler::byte_array text = text_of(document, i);

        if (!mesh_ctx_emit(ctx, text.data(), text.size()))
            return;
    }
    mesh_ctx_respond(ctx, 0); // it may have no pages
}

uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t /*arg*/, void * /*user*/)
{
    if (op != MESH_OP_REQ)
        return MESH_R_BAD_OP;
    // An exception that left the task would be a crash.
    try {
        extract(*load(mesh_ctx_request(ctx)), ctx);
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
