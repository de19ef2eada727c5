/* The thumbnail example in its sandbox, beside the same code in this process. */
#include "abi/clock.h"
#include "base/files.h"
#include "bench/house.h"
#include "bench/report.h"
#include "bench/rows.h"
#include "bench/run.h"

#ifdef HAVE_STB

#include <glob.h>
#include <mesh/worker.h>

int thumbnail_main(void);
#define main thumbnail_main
#include "worker-sdk/examples/thumbnail/thumbnail.c" /* NOLINT(bugprone-suspicious-include) */
#undef main

#define PHOTOS "/usr/share/backgrounds/{,*/,*/*/}*.jpg"

enum {
    MOST_FILES = 12,
    PASSES = 5,
    ROOM_BYTES = 64 << 20,
};

/* Just enough of the library for that task. */
static mesh_view request, response;
static uint32_t response_len;

mesh_view mesh_ctx_request(const mesh_worker_ctx *ctx)
{
    (void)ctx;
    return request;
}

mesh_view mesh_ctx_response(const mesh_worker_ctx *ctx)
{
    (void)ctx;
    return response;
}

void mesh_ctx_respond(const mesh_worker_ctx *ctx, uint32_t len)
{
    (void)ctx;
    response_len = len;
}

void mesh_ctx_fail(const mesh_worker_ctx *ctx, const char *format, ...)
{
    (void)ctx;
    run_fail("a photo has no thumbnail: %s", format);
}

uint32_t mesh_view_len(mesh_view v)
{
    return v.len;
}

uint8_t *mesh_view_ptr(mesh_view v)
{
    return v.base;
}

bool mesh_view_write(mesh_view v, uint32_t off, const void *bytes, size_t len)
{
    memcpy(v.base + off, bytes, len);
    return true;
}

void mesh_worker_run(const mesh_worker_program *program)
{
    (void)program;
    abort();
}

/* Adds each side's time for one photo. */
static void make_both(mesh_client *client, const struct buffer *photo, bool here_first,
                      double ns[2])
{
    const mesh_reply *reply = NULL;

    request = (mesh_view){.base = (uint8_t *)photo->data, .len = (uint32_t)photo->len};
    for (int turn = 0; turn < 2; turn++) {
        bool here = turn != here_first;
        uint64_t start = clock_now();

        if (here)
            task(NULL, MESH_OP_REQ, 0, NULL);
        else if (mesh_client_call(client, 0, photo->data, photo->len, -1, &reply) != MESH_CALL_OK)
            run_fail("a photo has no thumbnail: %s", reply->message);
        ns[here] += (double)(clock_now() - start);
    }
    if (!reply || reply->len != response_len || memcmp(reply->data, response.base, reply->len) != 0)
        run_fail("wrong reply: the two thumbnails differ");
}

static size_t read_photos(struct buffer photos[MOST_FILES])
{
    glob_t found = {0};
    struct error error;
    size_t count = 0;

    glob(PHOTOS, GLOB_BRACE, NULL, &found);
    for (; count < found.gl_pathc && count < MOST_FILES; count++) {
        photos[count] = (struct buffer){.limit = ROOM_BYTES};
        if (!files_read(found.gl_pathv[found.gl_pathc - 1 - count], &photos[count], &error))
            run_fail("%s", error.text);
    }
    return count;
}

void row_thumbnails(unsigned nodes)
{
    static uint8_t room[1 << 20];
    struct buffer photos[MOST_FILES];
    size_t count = read_photos(photos);
    double rates[2][PASSES];

    (void)nodes;
    if (count == 0) {
        report_skipped("thumbnails", "no photos match " PHOTOS " (Debian: mate-backgrounds)");
        return;
    }
    if (!house_can_sandbox())
        return;
    response = (mesh_view){.base = room, .len = sizeof room};
    house_add(0, "../worker-sdk/examples/thumbnail/thumbnail", 1,
              "request_bytes = 0x4000000\npreload = true\nsandbox = true\n");
    house_start(0, 1, "");
    mesh_client *client = house_open(0);
    for (size_t pass = 0; pass < PASSES; pass++) {
        double ns[2] = {0};

        for (size_t i = 0; i < count; i++)
            make_both(client, &photos[i], (pass + i) % 2, ns);
        for (int side = 0; side < 2; side++)
            rates[side][pass] = (double)count * NS_PER_S / ns[side];
    }
    double ours = report_quantile(rates[0], PASSES, 0.5),
           peer = report_quantile(rates[1], PASSES, 0.5);
    report_columns("sandboxed", "in process");
    report_amount("thumbnails a second", ours, peer, "at least 0.95", ours >= 0.95 * peer);
}

#else

void row_thumbnails(unsigned nodes)
{
    (void)nodes;
    report_skipped("thumbnails", "the example needs stb (Debian: libstb-dev)");
}

#endif
