/*
 * Data-parallel gradient descent on a linear model. In each round every machine works out the
 * gradient of its own samples, the group adds those up, and all take the same step.
 *
 * A call's response is the weights. `linear MACHINES ROUNDS` prints the ones that such a group must
 * end with, having done all of its work in this one process.
 */
#include <mesh/worker.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    WEIGHTS = 7, /* the eighth value of a round is the loss */
    SAMPLES = 16,
    OP_SET_GOAL = 16,
};

/*
 * The view. The weights after round n are in copy n % 2, and a step writes the other copy and then
 * the round. That one store commits both, so a crash at any point repeats the round or has done it.
 */
enum {
    ROUND = 0,
    GOAL = 8,
    LOSS = 12,
    COPIES = 64,
    COPY_BYTES = 32
};

/* A stand-in for real data: from -1 to 1, and the same whenever it is asked for again. */
static float draw(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (float)(*state >> 40) / (1 << 23) - 1;
}

static void find_gradient(const float weights[WEIGHTS], uint32_t rank, uint64_t round, float out[8])
{
    uint64_t state = (round << 8 | rank) * 0x9e3779b97f4a7c15U;

    for (int i = 0; i < 8; i++)
        out[i] = 0;
    for (int sample = 0; sample < SAMPLES; sample++) {
        float x[WEIGHTS], miss = 0.1F * draw(&state);

        /* The truth is that weight i is i - 3. */
        for (int i = 0; i < WEIGHTS; i++) {
            x[i] = draw(&state);
            miss += (weights[i] - (float)(i - 3)) * x[i];
        }
        for (int i = 0; i < WEIGHTS; i++)
            out[i] += miss * x[i];
        out[WEIGHTS] += miss * miss;
    }
}

static void descend(float weights[WEIGHTS], const float sum[8], uint32_t machines)
{
    for (int i = 0; i < WEIGHTS; i++)
        weights[i] -= 0.015F * sum[i] / (float)(machines * SAMPLES);
}

/* Nine digits tell any two floats apart. */
static uint32_t describe(const float weights[WEIGHTS], char *text, uint32_t room)
{
    uint32_t len = 0;

    for (int i = 0; i < WEIGHTS; i++)
        len += (uint32_t)snprintf(text + len, room - len, "%.9g%c", weights[i],
                                  i + 1 < WEIGHTS ? ' ' : '\n');
    return len;
}

static uint32_t copy_at(uint64_t round)
{
    return COPIES + (uint32_t)(round % 2) * COPY_BYTES;
}

static void step(const mesh_worker_ctx *ctx, uint64_t round, float weights[WEIGHTS])
{
    uint32_t rank = 0, machines = 1;
    float gradient[8], sum[8];

    mesh_ctx_group(ctx, &rank, &machines);
    find_gradient(weights, rank, round, gradient);
    if (!mesh_ctx_exchange_sum(ctx, round, gradient, sum))
        return; /* someone is late, and the next task asks again */
    descend(weights, sum, machines);
    mesh_view_write_f32s(mesh_ctx_view(ctx), copy_at(round), weights, WEIGHTS);
    mesh_ctx_set_f32(ctx, LOSS, sum[WEIGHTS] / (float)(machines * SAMPLES));
    mesh_ctx_set_u64(ctx, ROUND, round);
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    uint64_t done = mesh_ctx_view_u64(ctx, ROUND);
    mesh_view response = mesh_ctx_response(ctx);
    float weights[WEIGHTS];

    (void)user;
    mesh_view_read_f32s(mesh_ctx_view(ctx), copy_at(done), weights, WEIGHTS);
    if (op == MESH_OP_REQ)
        mesh_ctx_respond(
            ctx, describe(weights, (char *)mesh_view_ptr(response), mesh_view_len(response)));
    else if (op == OP_SET_GOAL)
        mesh_ctx_set_u32(ctx, GOAL, arg);
    else if (op != MESH_OP_TASK)
        return MESH_R_BAD_OP;
    else if (done < mesh_ctx_view_u32(ctx, GOAL))
        step(ctx, done + 1, weights);
    else
        nanosleep(&(struct timespec){.tv_nsec = 20L * 1000 * 1000}, NULL);
    return (uint32_t)done;
}

static void init(const mesh_worker_ctx *ctx, void *user)
{
    (void)user;
    mesh_ctx_set_u32(ctx, GOAL, mesh_ctx_param(ctx));
}

static int train_alone(uint32_t machines, uint64_t rounds)
{
    float weights[WEIGHTS] = {0}, sum[8], gradient[8];
    char text[256];

    for (uint64_t round = 1; round <= rounds; round++) {
        find_gradient(weights, 0, round, sum);
        for (uint32_t rank = 1; rank < machines; rank++) {
            find_gradient(weights, rank, round, gradient);
            for (int i = 0; i < 8; i++)
                sum[i] += gradient[i];
        }
        descend(weights, sum, machines);
    }
    describe(weights, text, sizeof text);
    return fputs(text, stdout) < 0;
}

int main(int argc, char **argv)
{
    if (argc == 3)
        return train_alone((uint32_t)strtoul(argv[1], NULL, 10), strtoull(argv[2], NULL, 10));
    mesh_worker_run(&(mesh_worker_program){init, task, NULL});
}
