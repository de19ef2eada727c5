#include "bench/rounds.h"

#include "abi/clock.h"
#include "bench/batch.h"
#include "bench/run.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    ROUNDS = 101,
    WARM_UP_MS = 200,
    BATCH_NS = 3000000,
    MIN_BATCH = 16,
    MAX_BATCH = 32768,
    /* Long enough for a side to stop spinning, which also brings its CPU time up to date. */
    REST_MS = 1
};

static void rest(void)
{
    run_sleep_ms(REST_MS);
}

static size_t clamp(size_t value, size_t low, size_t high)
{
    return value < low ? low : value > high ? high : value;
}

/* Also sizes the batches, so that every side's lasts about as long and meets as much noise. */
static void warm_up(struct side *side, const struct work *work)
{
    size_t least = MIN_BATCH;

    side->batch = least;
    /* The first calls may wait for a connection, which is no warming up. */
    batch_run(side->peer, work, least, NULL);
    for (uint64_t end = clock_after_ms(WARM_UP_MS); clock_now() < end;) {
        uint64_t ns = batch_run(side->peer, work, side->batch, NULL);

        side->batch = clamp(side->batch * BATCH_NS / ns, side->batch, MAX_BATCH);
    }
}

static void prepare(struct side *side, const struct work *work)
{
    side->peer->connect(work);
    warm_up(side, work);
    rest();
    family_add(&side->processes, getpid());
    family_add_tree(&side->processes, side->server);
    side->each_ns = calloc(ROUNDS * side->batch, sizeof *side->each_ns);
    run_check(side->each_ns != NULL, "allocate samples");
}

/* Reading the clock is a good part of a fast call, so the figure and p99 come from two batches. */
static double sample_busy(struct side *side, const struct work *work)
{
    size_t lead_in = side->batch / 4;

    batch_run(side->peer, work, lead_in, NULL);
    uint64_t ns = batch_run(side->peer, work, side->batch, NULL);
    batch_run(side->peer, work, side->batch, side->each_ns + side->timed);
    side->calls += lead_in + 2 * side->batch;
    return (double)ns / (double)side->batch;
}

static void sample(struct side *side, const struct work *work)
{
    uint64_t cpu_before = family_cpu_ns(&side->processes);
    double ns = sample_busy(side, work);

    rest();
    side->cpu_ns += family_cpu_ns(&side->processes) - cpu_before;
    side->timed += side->batch;
    side->result.round_ns[side->result.rounds++] = ns;
}

static void summarise(struct side *side)
{
    side->result.name = side->peer->name;
    side->result.p99_ns = report_quantile(side->each_ns, side->timed, 0.99);
    side->result.cpu_ns = (double)side->cpu_ns / (double)side->calls;
    free(side->each_ns);
}

void rounds_run(struct side *sides, size_t count, const struct work *work)
{
    for (size_t i = 0; i < count; i++)
        sides[i].server = sides[i].peer->start(work);
    for (size_t i = 0; i < count; i++)
        prepare(&sides[i], work);
    /* Every other round runs backwards, so that no side gains from coming first. */
    for (size_t round = 0; round < ROUNDS; round++)
        for (size_t i = 0; i < count; i++)
            sample(&sides[round % 2 == 0 ? i : count - 1 - i], work);
    for (size_t i = 0; i < count; i++)
        summarise(&sides[i]);
}
