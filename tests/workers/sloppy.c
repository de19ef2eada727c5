/* A worker with the ordinary bugs that must cost no call but their own. See enum sloppy_arg. */
#include "ops.h"

#include <mesh/worker.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* As a C library would see them: plain memory, which the sanitizers are not to judge. */
struct call {
    const mesh_worker_ctx *ctx;
    uint8_t *request, *response;
    uint32_t len, room;
    uint32_t number; /* that the request starts with, in decimal */
};

static void enter(const struct call *call)
{
    mesh_view_add_u32(mesh_ctx_view(call->ctx), VIEW_ENTERED, 1);
}

static uint32_t echo(const struct call *call)
{
    memcpy(call->response, call->request, call->len);
    return call->len;
}

static uint32_t fill_all_and_answer_little(const struct call *call)
{
    memset(call->response, 'L', call->room);
    memset(call->request, 'L', call->len + 1);
    return 1;
}

static uint32_t copy_too_much(const struct call *call)
{
    memcpy(call->response, call->request, call->number);
    return call->number;
}

static uint32_t count_nonzero(const uint8_t *bytes, uint32_t len)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < len; i++)
        count += bytes[i] != 0;
    return count;
}

static uint32_t count_leftovers(const struct call *call)
{
    uint32_t count = count_nonzero(call->response, call->room) +
                     count_nonzero(call->request + call->len, call->room - call->len);

    return (uint32_t)snprintf((char *)call->response, call->room, "%u", count);
}

static uint32_t edit_and_abort(const struct call *call)
{
    bool is_as_sent = call->request[0] != '#' && call->request[call->len - 1] != '#';

    memset(call->request, '#', call->len);
    if (is_as_sent)
        abort();
    return 0;
}

__attribute__((noreturn)) static uint32_t spin(const struct call *call)
{
    memset(call->request, '#', call->len);
    enter(call);
    for (;;)
        usleep(1000);
}

static uint32_t work_until_cancelled(const struct call *call)
{
    enter(call);
    while (!mesh_ctx_cancelled(call->ctx))
        usleep(1000);
    mesh_view_add_u32(mesh_ctx_view(call->ctx), VIEW_BUMPS, 1);
    return echo(call) / 2;
}

static uint32_t wait_at_gate(const struct call *call)
{
    enter(call);
    while (access("gate-1", F_OK) < 0)
        usleep(1000);
    return echo(call);
}

static uint32_t use_static_buffer(const struct call *call)
{
    static uint8_t kept[256];

    memcpy(kept, call->request, call->len);
    usleep(2000);
    memcpy(call->response, kept, call->len);
    return call->len;
}

/* The request is a byte's value, a space, and the name of the files whose mappings it fills. */
static uint32_t fill_mappings(const struct call *call)
{
    char line[512], name[64];
    FILE *maps = fopen("/proc/self/maps", "re");

    snprintf(name, sizeof name, "%.*s", (int)call->len, (char *)call->request);
    while (fgets(line, sizeof line, maps)) {
        char *start, *end, access[8];

        if (sscanf(line, "%p-%p %7s", (void **)&start, (void **)&end, access) == 3 &&
            access[1] == 'w' && strstr(line, strchr(name, ' ') + 1))
            memset(start, (int)call->number, (size_t)(end - start));
    }
    fclose(maps);
    mesh_view_add_u32(mesh_ctx_view(call->ctx), VIEW_BUMPS, 1);
    return 0;
}

static uint32_t serve(const struct call *call, uint32_t arg)
{
    static uint32_t (*const bugs[])(const struct call *) = {
        [SLOPPY_ECHO] = echo,
        [SLOPPY_LITTERS] = fill_all_and_answer_little,
        [SLOPPY_OVERREADS] = copy_too_much,
        [SLOPPY_COUNTS_LEFTOVERS] = count_leftovers,
        [SLOPPY_EDITS_AND_ABORTS] = edit_and_abort,
        [SLOPPY_SPINS] = spin,
        [SLOPPY_HEEDS] = work_until_cancelled,
        [SLOPPY_WAITS] = wait_at_gate,
        [SLOPPY_IS_NOT_THREAD_SAFE] = use_static_buffer,
        [SLOPPY_FILLS_MAPPINGS] = fill_mappings,
    };

    return arg == SLOPPY_WRITES_NOTHING ? call->number : bugs[arg](call);
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    (void)user;
    if (op != MESH_OP_REQ)
        return MESH_R_BAD_OP;

    mesh_view request = mesh_ctx_request(ctx), response = mesh_ctx_response(ctx);
    struct call call = {ctx,
                        mesh_view_ptr(request),
                        mesh_view_ptr(response),
                        mesh_view_len(request),
                        mesh_view_len(response),
                        0};

    call.number = (uint32_t)strtoul((char *)call.request, NULL, 10);
    mesh_ctx_respond(ctx, serve(&call, arg));
    return MESH_R_NONE;
}

int main(void)
{
    mesh_worker_run(&(mesh_worker_program){.task = task});
}
