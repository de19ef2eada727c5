#include "bench/rounds.h"

#include "abi/clock.h"
#include "bench/batch.h"
#include "bench/run.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    ROUNDS = 81,
    WARM_UP_MS = 200,
    FIGURE_BATCHES = 5,
    BATCH_NS = 500000,
    MIN_BATCH = 8,
    MAX_BATCH = 32768,
    /* So that filling and draining the pipeline are a small part of a batch. */
    MIN_PIPELINED_BATCH = 16 * PEER_MAX_IN_FLIGHT,
    SPARSE_ROUNDS = 51,
    SPARSE_BATCH = 7,
    /* Long enough for a side to stop spinning, which also brings its CPU time up to date. */
    REST_MS = 1
};

static void wake(const struct side *side)
{
    if (side->peer->polls)
        kill(side->server, SIGCONT);
}

/* A server that went on polling would take a CPU from the next side. */
static void rest(const struct side *side)
{
    int status;

    if (side->peer->polls) {
        kill(side->server, SIGSTOP);
        if (waitpid(side->server, &status, WUNTRACED) < 0 || !WIFSTOPPED(status))
            run_fail("the server of %s died", side->peer->name);
    }
    run_sleep_ms(REST_MS);
}

static size_t clamp(size_t value, size_t low, size_t high)
{
    return value < low ? low : value > high ? high : value;
}

/* Also sizes the batches, so that every side's lasts about as long and meets as much noise. */
static void warm_up(struct side *side, const struct work *work)
{
    size_t least = work->pipelined ? MIN_PIPELINED_BATCH : MIN_BATCH;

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
    struct work flat_out = *work;

    flat_out.gap_ms = 0;
    wake(side);
    if (side->peer->connect != NULL)
        side->peer->connect(work);
    warm_up(side, &flat_out);
    rest(side);
    if (work->gap_ms > 0)
        side->batch = SPARSE_BATCH;

    if (side->peer->helper != NULL)
        family_add(&side->processes, side->peer->helper());
    family_add(&side->processes, getpid());
    family_add_tree(&side->processes, side->server);
    side->each_ns = calloc(ROUNDS * side->batch, sizeof *side->each_ns);
    run_check(side->each_ns != NULL, "allocate samples");
}

/*
 * Reading the clock is a good part of a fast call, so the figure and p99 come from separate
 * batches. The figure is a median: one lost time slice is longer than a whole batch.
 */
static double sample_busy(struct side *side, const struct work *work)
{
    double ns[FIGURE_BATCHES];

    batch_run(side->peer, work, side->batch, NULL);
    for (size_t i = 0; i < FIGURE_BATCHES; i++)
        ns[i] = (double)batch_run(side->peer, work, side->batch, NULL);
    batch_run(side->peer, work, side->batch, side->each_ns + side->timed);
    side->calls += (1 + FIGURE_BATCHES + 1) * side->batch;
    return report_quantile(ns, FIGURE_BATCHES, 0.5) / (double)side->batch;
}

/* The lead-in gives the first timed call the same sleep before it as the rest. */
static double sample_sparse(struct side *side, const struct work *work)
{
    double *each_ns = side->each_ns + side->timed;

    batch_run(side->peer, work, 1, NULL);
    batch_run(side->peer, work, side->batch, each_ns);
    side->calls += 1 + side->batch;
    return report_quantile(each_ns, side->batch, 0.5);
}

static void sample(struct side *side, const struct work *work)
{
    uint64_t cpu_before = family_cpu_ns(&side->processes);

    wake(side);
    double ns = work->gap_ms > 0 ? sample_sparse(side, work) : sample_busy(side, work);
    rest(side);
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
    size_t rounds = work->gap_ms > 0 ? SPARSE_ROUNDS : ROUNDS;

    for (size_t i = 0; i < count; i++) {
        sides[i].server = sides[i].peer->start(work);
        rest(&sides[i]);
    }
    for (size_t i = 0; i < count; i++)
        prepare(&sides[i], work);
    /* Every other round runs backwards, so that no side gains from coming first. */
    for (size_t round = 0; round < rounds; round++)
        for (size_t i = 0; i < count; i++)
            sample(&sides[round % 2 == 0 ? i : count - 1 - i], work);
    for (size_t i = 0; i < count; i++)
        summarise(&sides[i]);
}
