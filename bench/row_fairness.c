/* What large or long work costs the small calls that share its program, or its event loop. */
#include "abi/clock.h"
#include "bench/house.h"
#include "bench/peer.h"
#include "bench/report.h"
#include "bench/rows.h"
#include "bench/run.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    NODES = 2,
    LONG_CALLS = 21,
    LIVE_CALLS = 100,
    BATCH_INPUTS = 10000, /* 50 s of work, which the row does not wait for */
    LIVE_SECONDS = 5,
    LOOP_ROUNDS = 5,
    LONGEST_STALL_MS = 10,
};

static double call_ms(mesh_client *client, uint32_t arg, uint64_t serial)
{
    struct answer request;
    const mesh_reply *reply;

    payload_write(&request, sizeof request, serial);
    uint64_t start = clock_now();
    if (mesh_client_call(client, arg, &request, sizeof request, -1, &reply) != MESH_CALL_OK)
        run_fail("a call ended as %s: %s", mesh_status_name(reply->status), reply->message);
    double ms = (double)(clock_now() - start) / NS_PER_MS;
    if (reply->len != sizeof request ||
        !payload_check((const void *)reply->data, PAYLOAD_SMALL, serial))
        run_fail("wrong reply");
    return ms;
}

static bool has_bytes(void *path)
{
    struct stat status;

    return stat(path, &status) == 0 && status.st_size > 0;
}

static int open_inputs(void)
{
    FILE *inputs = tmpfile();

    run_check(inputs != NULL, "make the batch's inputs");
    for (int i = 0; i < BATCH_INPUTS; i++)
        fprintf(inputs, "%0*d\n", PAYLOAD_SMALL, i);
    run_check(fseek(inputs, 0, SEEK_SET) == 0, "write the batch's inputs");
    return fileno(inputs);
}

/* Returns once it has its first result, and so a full queue. */
static pid_t start_batch(void)
{
    char meshadm[PATH_MAX], socket[PATH_MAX], name[PATH_MAX], results[PATH_MAX], arg[PATH_MAX];
    const char *argv[] = {run_path(meshadm, "%s/meshadm", run_folders.build),
                          "map",
                          house_program_name(name, 0),
                          "--socket",
                          house_socket(socket),
                          "--arg",
                          run_path(arg, "%d", PAYLOAD_ARG_NAP),
                          "--results",
                          run_path(results, "%s/results", run_folders.temp),
                          NULL};
    pid_t pid = child_exec(argv, open_inputs(), -1);

    run_await(has_bytes, results, "the batch's first result");
    return pid;
}

void row_beside_map(unsigned nodes)
{
    double long_ms[LONG_CALLS], live_ms[LIVE_CALLS];
    unsigned count = 0;

    (void)nodes;
    house_start(1, NODES, "request_bytes = 64\n");
    mesh_client *client = house_open(0);
    for (size_t i = 0; i < LONG_CALLS; i++)
        long_ms[i] = call_ms(client, PAYLOAD_ARG_NAP, i + 1);

    pid_t batch = start_batch();
    for (uint64_t end = clock_now() + LIVE_SECONDS * NS_PER_S;
         count < LIVE_CALLS && clock_now() < end; count++) {
        /* The pauses vary, so that calls arrive at every stage of the batch's tasks. */
        run_sleep_ms(10 + count % 10);
        live_ms[count] = call_ms(client, 0, count + 1);
    }
    if (waitpid(batch, NULL, WNOHANG) != 0)
        run_fail("the batch ended before the calls did");

    double task = report_quantile(long_ms, LONG_CALLS, 0.5);
    double median = report_quantile(live_ms, count, 0.5),
           p95 = report_quantile(live_ms, count, 0.95);
    report_columns("a live call", "a long task");
    report_amount("median, ms", median, task, "at most 1", median <= task);
    report_amount("95th percentile, ms", p95, task, "at most 1.2", p95 <= 1.2 * task);
}

/* In the order that event_loop.py prints them. */
enum figure {
    STALL_MS,
    PEAK_MIB,
    TOTAL_MS,
    FIGURES
};

static void run_loop_script(const char *side, double figures[FIGURES][LOOP_ROUNDS], size_t round)
{
    char script[PATH_MAX], socket[PATH_MAX], name[PATH_MAX], line[128], *rest = line;
    int out[2];

    run_path(script, "%s/bench/event_loop.py", run_folders.source);
    run_check(pipe2(out, O_CLOEXEC) == 0, "make a pipe");
    pid_t pid =
        child_exec((const char *[]){peer_python_name(), "-B", script, side, house_socket(socket),
                                    house_program_name(name, 0), NULL},
                   -1, out[1]);
    close(out[1]);

    FILE *report = fdopen(out[0], "r");
    if (!report || !fgets(line, sizeof line, report))
        run_fail("event_loop.py failed");
    fclose(report);
    waitpid(pid, NULL, 0);
    for (size_t i = 0; i < FIGURES; i++)
        figures[i][round] = strtod(rest, &rest);
}

void row_asyncio(unsigned nodes)
{
    double awaited[FIGURES][LOOP_ROUNDS], threads[FIGURES][LOOP_ROUNDS];
    double ours[FIGURES], peer[FIGURES];

    (void)nodes;
    if (!peer_python_usable())
        return;
    house_start(1, NODES, "request_bytes = 0x2000000\nresponse_bytes = 64\n");
    mesh_client_close(house_open(0));
    for (size_t round = 0; round < LOOP_ROUNDS; round++) {
        run_loop_script("awaited", awaited, round);
        run_loop_script("threads", threads, round);
    }
    for (size_t i = 0; i < FIGURES; i++) {
        ours[i] = report_quantile(awaited[i], LOOP_ROUNDS, 0.5);
        peer[i] = report_quantile(threads[i], LOOP_ROUNDS, 0.5);
    }
    report_columns("call_async", "to_thread");
    report_amount("the loop's longest stall, ms", ours[STALL_MS], peer[STALL_MS], "at most 10 ms",
                  ours[STALL_MS] <= LONGEST_STALL_MS);
    report_amount("peak memory, MiB", ours[PEAK_MIB], peer[PEAK_MIB], "at most 1/3",
                  3 * ours[PEAK_MIB] <= peer[PEAK_MIB]);
    report_amount("all twenty, ms", ours[TOTAL_MS], peer[TOTAL_MS], NULL, true);
}
