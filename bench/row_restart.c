/*
 * From SIGKILL, or a segfault, to an answer by the replacement, beside runit.
 *
 * Both supervisors delay a process that dies in its first second, so each victim must be older than
 * that. Several programs and services age side by side, and are killed in pairs.
 */
#include "abi/clock.h"
#include "bench/bare.h"
#include "bench/family.h"
#include "bench/house.h"
#include "bench/report.h"
#include "bench/rows.h"
#include "bench/run.h"
#include "bench/runit.h"
#include "bench/unix.h"

#include <signal.h>
#include <unistd.h>

enum {
    PAIRS = 16,
    AGE_MS = 1200,
    /* The next standby must have finished its set-up. */
    STANDBY_AGE_MS = 2500,
    /* Lets whatever follows a restart finish, so that it is charged to its own side. */
    SETTLE_MS = 20,
    MAX_ASKS = 100,
    BARE_ROUNDS = 51
};

struct plan {
    unsigned nodes;
    const char *keys;
    unsigned age_ms;
    unsigned passes; /* over all pairs, after one to warm up */
    bool segfaults;
    struct target target;
};

struct victim {
    pid_t supervisor, pid;
    mesh_client *client; /* ours */
    char name[PATH_MAX]; /* or runit's socket */
    uint64_t born;
};

static pid_t ask_pid(const struct victim *victim)
{
    return victim->client != NULL ? house_ask_pid(victim->client) : unix_ask_pid(victim->name);
}

/* A question can still reach the dying process. It is then asked again at once. */
static pid_t ask_replacement(const struct victim *victim)
{
    for (int i = 0; i < MAX_ASKS; i++) {
        pid_t pid = ask_pid(victim);

        if (pid != 0 && pid != victim->pid)
            return pid;
    }
    run_fail("no replacement for process %d answered", victim->pid);
}

/* The caller, and everything under the supervisor but the victim, whose clock dies with it. */
static struct family bystanders(const struct victim *victim, pid_t answered)
{
    struct family tree = {0}, rest = {0};

    family_add_tree(&tree, victim->supervisor);
    /* This checks the reply, and makes sure that we never kill a stranger. */
    if (answered == victim->supervisor || !family_has(&tree, answered))
        run_fail("wrong reply: process %d is not one of the supervisor's workers", answered);
    for (size_t i = 0; i < tree.count; i++)
        if (tree.pids[i] != victim->pid)
            family_add(&rest, tree.pids[i]);
    family_add(&rest, getpid());
    return rest;
}

static void bring_down(const struct plan *plan, const struct victim *victim)
{
    if (!plan->segfaults)
        run_check(kill(victim->pid, SIGKILL) == 0, "kill a worker");
    else if (victim->client != NULL)
        house_crash(victim->client);
    else
        unix_crash(victim->name);
}

static void restart(const struct plan *plan, struct victim *victim, struct result *result)
{
    struct family before = bystanders(victim, victim->pid);
    uint64_t cpu_before = family_cpu_ns(&before);

    uint64_t start = clock_now();
    bring_down(plan, victim);
    pid_t replacement = ask_replacement(victim);
    victim->born = clock_now();

    run_sleep_ms(SETTLE_MS);
    uint64_t cpu_after = family_cpu_ns(&before);
    struct family after = bystanders(victim, replacement), newcomers = {0};
    for (size_t i = 0; i < after.count; i++)
        if (!family_has(&before, after.pids[i]))
            family_add(&newcomers, after.pids[i]);

    victim->pid = replacement;
    result->round_ns[result->rounds++] = (double)(victim->born - start);
    result->cpu_ns += (double)(cpu_after + family_cpu_ns(&newcomers)) - (double)cpu_before;
}

static void start_all(const struct plan *plan, struct victim victims[PAIRS][2])
{
    /* runit comes first, so that if it is missing no log of ours buries the message. */
    for (unsigned i = 0; i < PAIRS; i++)
        victims[i][1].supervisor = runit_start_one(run_path(victims[i][1].name, "service-%u", i));

    pid_t supervisor = house_start(PAIRS, plan->nodes, plan->keys);
    for (unsigned i = 0; i < PAIRS; i++) {
        victims[i][0].supervisor = supervisor;
        victims[i][0].client = house_open(i);
        for (int side = 0; side < 2; side++) {
            victims[i][side].pid = ask_replacement(&victims[i][side]);
            victims[i][side].born = clock_now();
        }
    }
}

static void run_pass(const struct plan *plan, unsigned pass, struct victim victims[PAIRS][2],
                     struct result results[2])
{
    for (unsigned i = 0; i < PAIRS; i++) {
        unsigned first = (pass + i) % 2;

        for (int side = 0; side < 2; side++)
            clock_sleep_until(victims[i][side].born + plan->age_ms * NS_PER_MS);
        restart(plan, &victims[i][first], &results[first]);
        restart(plan, &victims[i][!first], &results[!first]);
    }
}

static void summarise(struct result *result)
{
    struct result sorted = *result;

    result->p99_ns = report_quantile(sorted.round_ns, sorted.rounds, 0.99);
    result->cpu_ns /= (double)result->rounds;
}

static void report_bare_segfaults(struct result *runit)
{
    double ns[BARE_ROUNDS];

    for (size_t i = 0; i < BARE_ROUNDS; i++)
        ns[i] = (double)bare_time_segfault(2 * SETTLE_MS);
    report_columns("bare forks", "runit");
    report_amount("us to the next answer", report_quantile(ns, BARE_ROUNDS, 0.5) / 1e3,
                  report_quantile(runit->round_ns, runit->rounds, 0.5) / 1e3, NULL, true);
}

static void measure(const struct plan *plan)
{
    static struct victim victims[PAIRS][2];
    struct result warm_up[2] = {0}, results[2] = {{.name = "meshvisor"}, {.name = "runit"}};

    start_all(plan, victims);
    for (unsigned pass = 0; pass <= plan->passes; pass++)
        run_pass(plan, pass, victims, pass == 0 ? warm_up : results);
    summarise(&results[0]);
    summarise(&results[1]);
    report_ours(&results[0], UNIT_TIME);
    report_peer(&results[0], &results[1], UNIT_TIME, plan->target);
    if (plan->segfaults)
        report_bare_segfaults(&results[1]);
}

void row_restart(unsigned nodes)
{
    (void)nodes;
    measure(&(struct plan){
        .nodes = 1, .keys = "", .age_ms = AGE_MS, .passes = 7, .target = {"at most 1", 1}});
}

/* The nodes are threads of the victim. With a process each, another would answer at once. */
void row_standby(unsigned nodes)
{
    measure(&(struct plan){.nodes = nodes,
                           .keys = "request_bytes = 65536\nisolation = \"thread\"\nstandby = true\n"
                                   "args = [\"2000\"]\n",
                           .age_ms = STANDBY_AGE_MS,
                           .passes = 4,
                           .target = {"under 1/3", 1.0 / 3}});
}

void row_segfault(unsigned nodes)
{
    (void)nodes;
    measure(&(struct plan){.nodes = 1,
                           .keys = "request_bytes = 65536\npreload = true\n",
                           .age_ms = AGE_MS,
                           .passes = 7,
                           .segfaults = true,
                           .target = {"at most 1/5", 1.0 / 5}});
}
