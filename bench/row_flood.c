/* What a worker that floods its log costs another program's calls, beside one that only spins. */
#include "abi/clock.h"
#include "base/array.h"
#include "bench/batch.h"
#include "bench/family.h"
#include "bench/house.h"
#include "bench/report.h"
#include "bench/rows.h"
#include "bench/run.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum {
    ROUNDS = 21,
    LEAD_IN_MS = 60, /* uses up the burst that a quiet program is allowed */
    TURN_MS = 150,   /* many time slices, and many of the flood's pauses */
    BATCH = 64,
    REST_MS = 30
};

/* A process that is paused but for its turns. */
struct neighbour {
    pid_t pid; /* 0 for nobody */
    struct result result;
    double supervisor_ns, elapsed_ns;
};

static const struct work work = {.len = PAYLOAD_SMALL, .nodes = 1};

static pid_t start_flood(unsigned program, uint32_t line_bytes)
{
    mesh_client *client = house_open(program);
    pid_t pid = house_ask_pid(client);

    /* It pauses itself first. The task never ends, and the client stays open with it. */
    if (mesh_client_task(client, PAYLOAD_OP_PID, line_bytes, 500, NULL) != MESH_CALL_TIMED_OUT)
        run_fail("the flood did not start");
    return pid;
}

static pid_t start_spinner(void)
{
    pid_t pid = child_fork();

    if (pid == 0)
        for (;;)
            continue;
    kill(pid, SIGSTOP);
    return pid;
}

/* The mean, since a median would hide the very time slices that a neighbour takes. */
static double call_for(int32_t ms)
{
    uint64_t start = clock_now(), end = clock_after_ms(ms), calls = 0;

    for (; clock_now() < end; calls += BATCH)
        batch_run(&peer_direct, &work, BATCH, NULL);
    return (double)(clock_now() - start) / (double)calls;
}

static void signal_neighbour(const struct neighbour *neighbour, int number)
{
    if (neighbour->pid > 0)
        kill(neighbour->pid, number);
}

static void take_turn(struct neighbour *neighbour, const struct family *supervisor)
{
    signal_neighbour(neighbour, SIGCONT);
    call_for(LEAD_IN_MS);

    uint64_t cpu = family_cpu_ns(supervisor), start = clock_now();
    neighbour->result.round_ns[neighbour->result.rounds++] = call_for(TURN_MS);
    neighbour->supervisor_ns += (double)(family_cpu_ns(supervisor) - cpu);
    neighbour->elapsed_ns += (double)(clock_now() - start);
    signal_neighbour(neighbour, SIGSTOP);
    run_sleep_ms(REST_MS);
}

static double median_ns(struct result result)
{
    return report_quantile(result.round_ns, result.rounds, 0.5);
}

static void print(const struct neighbour *flood, const struct neighbour *spinner)
{
    char what[64];

    snprintf(what, sizeof what, "ns a call, %s", flood->result.name);
    report_amount(what, median_ns(flood->result), median_ns(spinner->result), "at most 1",
                  report_ratio(&flood->result, &spinner->result, UNIT_TIME) <= 1);
    report_amount("  supervisor's CPU, %", 100 * flood->supervisor_ns / flood->elapsed_ns, 0, NULL,
                  true);
}

void row_flood(unsigned nodes)
{
    struct neighbour neighbours[] = {{.result.name = "busy process"},
                                     {.result.name = "64-byte lines"},
                                     {.result.name = "4 KiB lines"},
                                     {.result.name = "nobody"}};
    size_t count = ARRAY_LEN(neighbours);
    struct family supervisor = {0};

    (void)nodes;
    neighbours[0].pid = start_spinner();
    house_add(1, "flooder", 1, "stop_ms = 1\n");
    house_add(2, "flooder", 1, "stop_ms = 1\n");
    family_add(&supervisor, peer_direct.start(&work));
    peer_direct.connect(&work);
    neighbours[1].pid = start_flood(1, 64);
    neighbours[2].pid = start_flood(2, 4096);
    for (size_t round = 0; round < ROUNDS; round++)
        for (size_t i = 0; i < count; i++)
            take_turn(&neighbours[round % 2 == 0 ? i : count - 1 - i], &supervisor);
    kill(neighbours[0].pid, SIGKILL);

    report_amounts("busy process");
    print(&neighbours[1], &neighbours[0]);
    print(&neighbours[2], &neighbours[0]);
    report_amount("ns a call, with no neighbour", median_ns(neighbours[3].result),
                  median_ns(neighbours[0].result), NULL, true);
}
