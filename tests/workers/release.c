/*
 * A service with good and bad builds, by its `param` or by $BUILD. A request is a word that says
 * what to do, and then any text. A job item is a `hold`.
 */
#include <mesh/worker.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Any other is good. */
enum build {
    BUILD_ABORTS = 1,
    BUILD_FAILS = 2,
    BUILD_HANGS = 3,
};

/* As in ops.c: a crash has to reach the host as its signal. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "handle_segv=0:handle_abort=0:use_sigaltstack=0:detect_leaks=0";
}

static void say(const mesh_worker_ctx *ctx, const char *text)
{
    (void)ctx;
    fprintf(stderr, "%s\n", text);
    usleep(1000);
}

static void die(const mesh_worker_ctx *ctx, const char *text)
{
    (void)ctx;
    if (text[0])
        fprintf(stderr, "%s\n", text);
    abort();
}

static void panic(const mesh_worker_ctx *ctx, const char *text)
{
    (void)ctx;
    mesh_worker_panic("%s", text);
}

static void fail(const mesh_worker_ctx *ctx, const char *text)
{
    mesh_ctx_fail(ctx, "%s", text);
}

static void nap(const mesh_worker_ctx *ctx, const char *ms)
{
    (void)ctx;
    usleep(1000 * (useconds_t)strtoul(ms, NULL, 10));
}

/* Adds a line to the file `order`, and waits for the file `go`. */
static void hold(const mesh_worker_ctx *ctx, const char *text)
{
    FILE *order = fopen("order", "ae");

    (void)ctx;
    fprintf(order, "%s\n", text);
    fclose(order);
    while (access("go", F_OK) < 0)
        usleep(1000);
}

static void store(const mesh_worker_ctx *ctx, const char *len)
{
    static char zeros[1 << 17];

    mesh_view_write(mesh_ctx_response(ctx), 0, zeros, strtoul(len, NULL, 10));
}

static void claim(const mesh_worker_ctx *ctx, const char *len)
{
    mesh_ctx_respond(ctx, (uint32_t)strtoul(len, NULL, 10));
}

__attribute__((no_sanitize("address"))) static void run_on(const mesh_worker_ctx *ctx,
                                                           const char *text)
{
    (void)text;
    for (volatile uint8_t *byte = mesh_view_ptr(mesh_ctx_response(ctx));; byte++)
        *byte = 1;
}

static void obey(const mesh_worker_ctx *ctx, char *request)
{
    static const struct {
        const char *word;
        void (*go)(const mesh_worker_ctx *ctx, const char *text);
    } ways[] = {{"say", say},   {"die", die},     {"panic", panic}, {"fail", fail},    {"nap", nap},
                {"hold", hold}, {"store", store}, {"claim", claim}, {"run_on", run_on}};
    const char *word = strsep(&request, " ");

    for (size_t i = 0; i < sizeof ways / sizeof ways[0]; i++)
        if (strcmp(word, ways[i].word) == 0)
            ways[i].go(ctx, request ? request : "");
}

/* It answers with its build, and how many requests its view has seen. */
static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    const char *named = getenv("BUILD");
    uint32_t build = named ? (uint32_t)strtoul(named, NULL, 10) : mesh_ctx_param(ctx);
    char text[256] = "";

    (void)arg, (void)user;
    if (op != MESH_OP_REQ) {
        hold(ctx, op == MESH_OP_JOB ? "item" : "task");
        return 0;
    }
    uint32_t count = mesh_view_add_u32(mesh_ctx_view(ctx), 0, 1) + 1;
    mesh_view request = mesh_ctx_request(ctx);
    mesh_view_read(request, 0, text, mesh_view_len(request) % sizeof text);
    if (build == BUILD_ABORTS)
        die(ctx, "a bad build");
    if (build == BUILD_FAILS)
        fail(ctx, "a bad build");
    if (build == BUILD_HANGS)
        pause();
    obey(ctx, text);

    int len = snprintf(text, sizeof text, "%u %u", build, count);
    mesh_view_write(mesh_ctx_response(ctx), 0, text, (size_t)len);
    mesh_ctx_respond(ctx, (uint32_t)len);
    return 0;
}

int main(void)
{
    mesh_worker_run(&(mesh_worker_program){.task = task});
}
