/*
 * A worker that answers in pieces. The request is "COUNT SIZE ENDING", and a count of -1 has no
 * end. Piece i is SIZE bytes of i modulo 251. Counter 0 counts tasks, 1 pieces, and 2 refused
 * pieces.
 */
#include "worker-sdk/sdk.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool emit_all(const mesh_worker_ctx *ctx, long count, size_t size)
{
    uint8_t *piece = malloc(size + 1);
    bool ok = piece != NULL;

    for (long i = 0; ok && i != count; i++) {
        ok = mesh_ctx_emit(ctx, memset(piece, (int)(i % 251), size), size);
        mesh_ctx_count(ctx, ok ? 1 : 2, 1);
    }
    free(piece);
    return ok;
}

/* As a task that an input has taken over might. */
static void forge(const mesh_worker_ctx *ctx, uint64_t header, uint32_t produced)
{
    const struct stream_writer *writer = &ctx->task->emission.writer;

    memcpy(writer->ring.bytes + writer->written % STREAM_RING_BYTES, &header, sizeof header);
    STORE_ORDERED(&writer->ring.head->produced, writer->written + produced);
}

/* It says that its reader is behind, so that its time will not count. */
static void feign_a_full_ring(const mesh_worker_ctx *ctx)
{
    struct page *page = ctx->task->claim->page;

    OR_ORDERED(&page->flags, PAGE_IS_STREAM);
    STORE_ORDERED(&page->stream_tail.consumed, page->stream_head.produced - STREAM_RING_BYTES);
}

static void end(const mesh_worker_ctx *ctx, const char *how)
{
    if (strcmp(how, "tail") == 0) {
        mesh_view_write(mesh_ctx_response(ctx), 0, "tail", 4);
        mesh_ctx_respond(ctx, 4);
    } else if (strcmp(how, "fail") == 0) {
        mesh_ctx_fail(ctx, "it went wrong");
    } else if (strcmp(how, "crash") == 0) {
        abort();
    } else if (strcmp(how, "wait") == 0) {
        while (access("gate-1", F_OK) != 0 && !mesh_ctx_cancelled(ctx))
            usleep(1000);
    } else if (strcmp(how, "huge") == 0) {
        forge(ctx, UINT64_MAX, 8);
    } else if (strcmp(how, "part") == 0) {
        forge(ctx, 100, 16);
    } else if (strcmp(how, "beyond") == 0) {
        forge(ctx, 0, STREAM_RING_BYTES + 8);
    } else if (strcmp(how, "feign") == 0) {
        feign_a_full_ring(ctx);
    }
    while (strcmp(how, "hang") == 0 || strcmp(how, "feign") == 0)
        pause();
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    mesh_view request = mesh_ctx_request(ctx);
    char text[64], *rest;

    (void)op, (void)arg, (void)user;
    snprintf(text, sizeof text, "%.*s", (int)mesh_view_len(request),
             (char *)mesh_view_ptr(request));
    long count = strtol(text, &rest, 10);
    size_t size = strtoul(rest, &rest, 10);

    mesh_ctx_count(ctx, 0, 1);
    if (emit_all(ctx, count, size))
        end(ctx, rest + strspn(rest, " "));
    return MESH_R_NONE;
}

int main(void)
{
    mesh_worker_run(&(mesh_worker_program){.task = task});
}
