/* What preloading saves a worker with a large set-up, and what a process for each call costs. */
#include "abi/clock.h"
#include "bench/family.h"
#include "bench/house.h"
#include "bench/payload.h"
#include "bench/report.h"
#include "bench/rows.h"
#include "bench/run.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOADED  "request_bytes = 65536\nargs = [\"1000\", \"256\"]\n"
#define PRELOAD "preload = true\n"
#define FRESH   "request_bytes = 65536\nmax_tasks = 1\n" PRELOAD

#define BUBBLEWRAP "/usr/bin/bwrap"

enum {
    CRASH_ROUNDS = 9,
    SETTLE_MS = 100,
    BAD_INPUTS = 1000,
    BAD_INPUTS_UNLOADED = 3, /* each takes a second */
    MANY_NODES = 8,

    FRESH_ROUNDS = 41,
    FRESH_BATCH = 100,
    BUBBLEWRAP_BATCH = 10,
};

/* The programs of the `preload` row. */
enum {
    FORKED,
    EXECUTED,
};

static double crash_to_answer_ms(mesh_client *client)
{
    run_sleep_ms(SETTLE_MS);
    uint64_t start = clock_now();
    house_crash(client);
    if (house_ask_pid(client) == 0)
        run_fail("the call after a crash was not answered");
    return (double)(clock_now() - start) / NS_PER_MS;
}

static void measure_crashes(mesh_client *const clients[2])
{
    double ms[2][CRASH_ROUNDS];

    for (unsigned round = 0; round < CRASH_ROUNDS; round++)
        for (unsigned side = 0; side < 2; side++)
            ms[side][round] = crash_to_answer_ms(clients[side]);
    double ours = report_quantile(ms[FORKED], CRASH_ROUNDS, 0.5);
    double peer = report_quantile(ms[EXECUTED], CRASH_ROUNDS, 0.5);
    report_amount("segfault to the next answer, ms", ours, peer, "under 2", ours < 2);
    report_amount("  how many times faster", peer / ours, 1, "at least 500", peer / ours >= 500);
}

static double bad_inputs_a_second(mesh_client *client, unsigned count)
{
    uint64_t start = clock_now(), last = 0;

    for (unsigned i = 0; i < count; i++) {
        uint64_t report = house_crash(client);

        if (report <= last)
            run_fail("a bad input was given the report of another");
        last = report;
    }
    house_ask_pid(client);
    return (double)count * NS_PER_S / (double)(clock_now() - start);
}

static void measure_bad_inputs(mesh_client *const clients[2])
{
    double peer = bad_inputs_a_second(clients[EXECUTED], BAD_INPUTS_UNLOADED);
    double ours = bad_inputs_a_second(clients[FORKED], BAD_INPUTS);

    report_amount("bad inputs a second, each named", ours, peer, "at least 200", ours >= 200);
}

void row_preload(unsigned nodes)
{
    (void)nodes;
    house_add(EXECUTED, "worker", 1, LOADED);
    house_start(1, 1, LOADED PRELOAD);
    mesh_client *const clients[2] = {house_open(FORKED), house_open(EXECUTED)};

    report_columns("preloaded", "executed");
    measure_crashes(clients);
    measure_bad_inputs(clients);
}

/* Of a program's workers, its template among them, once every node has read all of the model. */
static double workers_pss_mb(pid_t supervisor, const struct family *others, unsigned program,
                             unsigned nodes)
{
    mesh_client *client = house_open(program);
    struct family served = {0}, all = {0}, workers = {0};

    while (served.count < nodes) {
        for (unsigned i = 0; i < nodes; i++)
            mesh_client_submit_task(client, PAYLOAD_OP_READ_MODEL, 0, -1);
        for (const mesh_reply *reply; (reply = mesh_client_next(client, -1));) {
            if (reply->status != MESH_CALL_OK)
                run_fail("a node could not read the model: %s", reply->message);
            if (!family_has(&served, (pid_t)reply->result))
                family_add(&served, (pid_t)reply->result);
        }
    }
    family_add_children(&all, supervisor);
    for (size_t i = 0; i < all.count; i++)
        if (!family_has(others, all.pids[i]))
            family_add(&workers, all.pids[i]);
    return (double)family_pss_bytes(&workers) / 1e6;
}

void row_sharing(unsigned nodes)
{
    struct family first = {0};
    pid_t supervisor = house_start(1, 1, LOADED PRELOAD);
    double one = workers_pss_mb(supervisor, &first, 0, 1);

    (void)nodes;
    family_add_children(&first, supervisor);
    house_add(1, "worker", MANY_NODES, LOADED PRELOAD);
    run_check(kill(supervisor, SIGHUP) == 0, "have the catalog read again");
    double many = workers_pss_mb(supervisor, &first, 1, MANY_NODES);
    report_columns("8 nodes", "1 node");
    report_amount("the workers' PSS, MB", many, one, "at most 1.2", many <= 1.2 * one);
}

/* Those below return the time of one, in microseconds. */
static double fork_bare(void)
{
    char program[PATH_MAX], count[16], said[32] = "";
    int ends[2];

    /* In a program of its own, since ours has many libraries, and so is slow to fork. */
    run_path(program, "%s/bench/once", run_folders.build);
    snprintf(count, sizeof count, "%d", FRESH_BATCH);
    run_check(pipe2(ends, O_CLOEXEC) == 0, "make a pipe");
    pid_t pid = child_exec((const char *[]){program, count, NULL}, -1, ends[1]);
    close(ends[1]);
    run_check(read(ends[0], said, sizeof said - 1) > 0 && waitpid(pid, NULL, 0) == pid,
              "fork and wait");
    close(ends[0]);
    return strtod(said, NULL) / NS_PER_US / FRESH_BATCH;
}

static double call_fresh(mesh_client *client, unsigned in_flight)
{
    struct family seen = {0};
    uint64_t start = clock_now();

    for (unsigned sent = 0; seen.count < FRESH_BATCH;) {
        for (; sent < FRESH_BATCH && sent - seen.count < in_flight; sent++)
            mesh_client_submit_task(client, PAYLOAD_OP_PID, 0, -1);
        const mesh_reply *reply = mesh_client_next(client, -1);
        if (!reply || reply->status != MESH_CALL_OK || family_has(&seen, (pid_t)reply->result))
            run_fail("a call did not get a process of its own");
        family_add(&seen, (pid_t)reply->result);
    }
    return (double)(clock_now() - start) / NS_PER_US / FRESH_BATCH;
}

/* bubblewrap starts a program that does as little as our task: it asks for its pid, and exits. */
static double start_in_bubblewrap(void)
{
    char program[PATH_MAX];
    const char *argv[] = {BUBBLEWRAP,
                          "--unshare-all",
                          "--die-with-parent",
                          "--as-pid-1",
                          "--ro-bind",
                          "/usr",
                          "/usr",
                          "--symlink",
                          "usr/lib",
                          "/lib",
                          "--symlink",
                          "usr/lib64",
                          "/lib64",
                          "--ro-bind",
                          program,
                          "/work",
                          "--tmpfs",
                          "/tmp",
                          "/work",
                          NULL};
    uint64_t start = clock_now();

    run_path(program, "%s/bench/once", run_folders.build);
    for (unsigned i = 0; i < BUBBLEWRAP_BATCH; i++) {
        pid_t pid;
        int status;

        if (posix_spawn(&pid, BUBBLEWRAP, NULL, NULL, (char *const *)argv, environ) != 0 ||
            waitpid(pid, &status, 0) != pid || status != 0)
            run_fail("bubblewrap failed; it needs user namespaces");
    }
    return (double)(clock_now() - start) / NS_PER_US / BUBBLEWRAP_BATCH;
}

/* The peer makes its processes one at a time. */
static void compare_fresh(const char *keys, double (*peers_turn)(void), struct target target)
{
    static const unsigned depths[] = {1, 8};

    house_start(1, 2, keys);
    mesh_client *client = house_open(0);
    for (size_t i = 0; i < 2; i++) {
        double ours[FRESH_ROUNDS], peers[FRESH_ROUNDS];
        char what[48];

        for (unsigned round = 0; round < FRESH_ROUNDS; round++) {
            ours[round] = call_fresh(client, depths[i]);
            run_sleep_ms(2); /* the nodes are still making their next children */
            peers[round] = peers_turn();
        }
        double call = report_quantile(ours, FRESH_ROUNDS, 0.5);
        double peer = report_quantile(peers, FRESH_ROUNDS, 0.5);
        snprintf(what, sizeof what, "a call with %u in flight, us", depths[i]);
        report_amount(what, call, peer, target.text, call <= target.ratio * peer);
    }
}

void row_fresh(unsigned nodes)
{
    (void)nodes;
    report_amounts("bare fork");
    compare_fresh(FRESH, fork_bare, (struct target){"at most 1.5", 1.5});
}

void row_fresh_box(unsigned nodes)
{
    (void)nodes;
    if (access(BUBBLEWRAP, X_OK) < 0) {
        report_skipped("bubblewrap", "it is not installed");
    } else if (house_can_sandbox()) {
        report_amounts("bubblewrap");
        compare_fresh(FRESH "sandbox = true\n", start_in_bubblewrap,
                      (struct target){"at most 1/15", 1.0 / 15});
    }
}
