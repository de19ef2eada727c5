/*
 * The program that meshvisor runs in every row. Its arguments are how long set-up takes, in ms, and
 * how many MiB it loads meanwhile.
 */
#include "abi/clock.h"
#include "bench/payload.h"

#include <mesh/worker.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static uint8_t *model;
static size_t model_bytes;

/* Trying again at once would keep taking from the other end the cache lines that it is filling. */
static void back_off(void)
{
    for (uint64_t until = clock_now() + 20 * NS_PER_US; clock_now() < until;)
        sched_yield();
}

static uint32_t push_records(const mesh_worker_ctx *ctx, uint32_t count)
{
    struct answer record;
    uint32_t consumer;

    if (!mesh_ctx_find(ctx, "bench-0", &consumer))
        return 0;
    for (uint32_t serial = 0; serial < count; serial++) {
        payload_write(&record, sizeof record, serial);
        while (!mesh_ctx_push(ctx, consumer, &record, sizeof record))
            back_off();
    }
    return count;
}

static uint32_t pop_records(const mesh_worker_ctx *ctx, uint32_t count)
{
    struct answer record;
    uint32_t right = 0;

    for (uint32_t serial = 0; serial < count; serial++) {
        while (!mesh_ctx_pop(ctx, &record, sizeof record))
            back_off();
        right += payload_is_record(&record, serial);
    }
    return right;
}

static uint32_t run_rounds(const mesh_worker_ctx *ctx, uint32_t count)
{
    static uint64_t round;
    uint32_t rank = 0, size = 1, right = 0;

    mesh_ctx_group(ctx, &rank, &size);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t value = (uint32_t)(++round % 1024),
                 expected = size * value + size * (size - 1) / 2;
        float mine[8] = {(float)(value + rank)}, sum[8];

        while (!mesh_ctx_exchange_sum(ctx, round, mine, sum))
            continue;
        right += sum[0] == (float)expected;
    }
    return right;
}

static bool model_is_whole(void)
{
    return model[0] == 1 && memcmp(model, model + 1, model_bytes - 1) == 0;
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    (void)user;
    if (op == PAYLOAD_OP_PID)
        return (uint32_t)getpid();
    if (op == PAYLOAD_OP_READ_MODEL)
        return model_is_whole() ? (uint32_t)getpid() : MESH_R_BAD_OP;
    if (op == PAYLOAD_OP_SEGFAULT)
        payload_segfault();
    if (op == PAYLOAD_OP_PUSH || op == PAYLOAD_OP_POP)
        return (op == PAYLOAD_OP_PUSH ? push_records : pop_records)(ctx, arg);
    if (op == PAYLOAD_OP_ROUNDS)
        return run_rounds(ctx, arg);
    if (op != MESH_OP_REQ)
        return MESH_R_BAD_OP;
    if (arg == PAYLOAD_ARG_NAP)
        clock_sleep(10 * NS_PER_MS);

    mesh_view request = mesh_ctx_request(ctx);
    mesh_view response = mesh_ctx_response(ctx);
    uint32_t len = mesh_view_len(request);

    if (len % PAYLOAD_SMALL != 0 || mesh_view_len(response) < sizeof(struct answer))
        return MESH_R_BAD_OP;
    payload_answer(mesh_view_ptr(request), len, mesh_view_ptr(response));
    mesh_ctx_respond(ctx, sizeof(struct answer));
    return MESH_R_NONE;
}

int main(int argc, char **argv)
{
    const mesh_worker_program program = {.task = task};
    uint64_t start = clock_now();

    if (argc > 2) {
        model_bytes = strtoul(argv[2], NULL, 10) << 20;
        if (!(model = malloc(model_bytes)))
            mesh_worker_panic("cannot allocate the model");
        memset(model, 1, model_bytes);
    }
    if (argc > 1)
        clock_sleep_until(start + strtoul(argv[1], NULL, 10) * NS_PER_MS);
    mesh_worker_run(&program);
}
