/*
 * The kill test:  chaos MESHVISORD VICTIM KILLS [SEED]
 *
 * It starts a supervisor and loads its programs with calls, while it kills and pauses workers and
 * callers, and upgrades programs, at random. Then it audits the ledger, which has an entry for
 * every call.
 *
 * The seed fixes each call's plan and the killer's dice, but not the kernel's scheduling.
 */
#include "tests/tools/chaos.h"

#include "abi/atomics.h"

#include <err.h>
#include <inttypes.h>
#include <mesh/client.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    KILLS_PER_CALM = 100,
    KILLS_PER_UPGRADE = 20,
    KILLS_PER_REPORT = 10000,
    LONGEST_GAP_US = 50,
    LONGEST_PAUSE_US = 5000,
    MOST_TARGETS = LEDGER_CALLERS + 2 * WORKERS,
};

struct target {
    int pidfd; /* so that a pid which has passed to another process is never hit; or -1 */
    pid_t pid;
    uint64_t resume_at; /* or 0 if it is not paused */
};

struct killer {
    struct site site;
    uint64_t random;
    struct target targets[MOST_TARGETS]; /* the callers by seat, and then workers */
    uint64_t worker_kills, caller_kills, pauses, revisions;
};

static int open_pidfd(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

static bool send_signal(const struct target *target, int number)
{
    return syscall(SYS_pidfd_send_signal, target->pidfd, number, NULL, 0) == 0;
}

static bool has_ended(const struct target *target)
{
    return poll(&(struct pollfd){target->pidfd, POLLIN, 0}, 1, 0) > 0;
}

static void forget(struct target *target)
{
    if (target->pidfd >= 0)
        close(target->pidfd);
    *target = (struct target){.pidfd = -1};
}

static pid_t parent_of(pid_t pid)
{
    char text[512];

    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    FILE *file = fopen(text, "re");
    if (!file)
        return 0;
    const char *name_end = fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
    fclose(file);
    return name_end ? (pid_t)strtol(name_end + strlen(") S "), NULL, 10) : 0;
}

/* The pidfd comes first: if its process is still there to be signalled, the parent was its own. */
static void adopt_worker(struct killer *killer, pid_t pid)
{
    for (size_t i = LEDGER_CALLERS; i < MOST_TARGETS; i++) {
        struct target *target = &killer->targets[i];

        if (target->pidfd >= 0 && !has_ended(target))
            continue;
        forget(target);
        *target = (struct target){.pidfd = open_pidfd(pid), .pid = pid};
        if (parent_of(pid) != killer->site.supervisor)
            forget(target);
        return;
    }
}

static void adopt_newcomers(struct killer *killer)
{
    pid_t *newcomers = killer->site.ledger->newcomers;

    for (size_t i = 0; i < LEDGER_NEWCOMERS; i++)
        if (LOAD_RELAXED(&newcomers[i]) != 0)
            adopt_worker(killer, SWAP_ORDERED(&newcomers[i], 0));
}

static void start_caller(struct killer *killer, uint32_t seat)
{
    uint64_t seed = random_below(&killer->random, UINT32_MAX);
    pid_t pid = fork_tied(SIGKILL);

    if (pid == 0)
        caller_run(&killer->site, seat, seed);
    killer->targets[seat] = (struct target){.pidfd = open_pidfd(pid), .pid = pid};
    if (killer->targets[seat].pidfd < 0)
        err(1, "pidfd_open");
}

static void end_caller(struct killer *killer, uint32_t seat)
{
    struct ledger *ledger = killer->site.ledger;
    struct target *target = &killer->targets[seat];
    int status = 0;

    send_signal(target, SIGKILL);
    waitpid(target->pid, &status, 0);
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
        ledger_complain(ledger, "a caller ended by itself, with wait status %#x", status);
    forget(target);
    for (size_t i = 0; i < LEDGER_DEPTH; i++) {
        uint32_t call = SWAP_ORDERED(&ledger->seats[seat].open[i], 0);

        if (call != 0 && ledger->entries[call].verdict == VERDICT_NONE)
            ledger->entries[call].verdict = VERDICT_ORPHANED;
    }
}

static void pause_target(struct killer *killer, struct target *target)
{
    killer->pauses += send_signal(target, SIGSTOP);
    target->resume_at = clock_now() + random_below(&killer->random, LONGEST_PAUSE_US) * NS_PER_US;
}

static void resume_due(struct killer *killer, uint64_t now)
{
    for (struct target *target = killer->targets; target < killer->targets + MOST_TARGETS;
         target++) {
        if (target->resume_at != 0 && target->resume_at <= now) {
            send_signal(target, SIGCONT);
            target->resume_at = 0;
        }
    }
}

static void replace_caller(struct killer *killer, uint32_t seat)
{
    end_caller(killer, seat);
    start_caller(killer, seat);
}

static void replace_if_ended(struct killer *killer, uint32_t seat)
{
    if (has_ended(&killer->targets[seat]))
        replace_caller(killer, seat);
}

static void offer_fuse(struct fuses *fuses)
{
    STORE_ORDERED(&fuses->offered, LOAD_ORDERED(&fuses->lit) + 1);
}

static void strike_caller(struct killer *killer)
{
    uint32_t seat = random_below(&killer->random, LEDGER_CALLERS);
    uint32_t dice = random_below(&killer->random, 4);

    if (dice == 0) {
        replace_caller(killer, seat);
        killer->caller_kills++;
    } else if (dice == 1) {
        offer_fuse(&killer->site.ledger->caller_fuses);
    } else {
        pause_target(killer, &killer->targets[seat]);
    }
}

/* The dice may choose a worker that is not there, which leaves newcomers time to get busy. */
static void strike_worker(struct killer *killer)
{
    struct target *target =
        &killer->targets[LEDGER_CALLERS + random_below(&killer->random, WORKERS)];
    uint32_t dice = random_below(&killer->random, 4);

    if (target->pidfd < 0 || has_ended(target))
        return;
    if (dice == 0) {
        killer->worker_kills += send_signal(target, SIGKILL);
        forget(target);
    } else if (dice == 1) {
        pause_target(killer, target);
    } else {
        offer_fuse(&killer->site.ledger->worker_fuses);
    }
}

/* Each death wakes everyone, and so hides a hang. With no more of them, every call has to end. */
static void await_calm(struct killer *killer)
{
    struct ledger *ledger = killer->site.ledger;
    uint32_t calm = ADD_ORDERED(&ledger->calm, 1) + 1;
    uint64_t end = clock_now() + PATIENCE_NS;

    resume_due(killer, CLOCK_NEVER);
    for (uint32_t seat = 0; seat < LEDGER_CALLERS; seat++) {
        for (; LOAD_ORDERED(&ledger->seats[seat].drained) != calm; nap(200)) {
            if (clock_now() > end) {
                ledger_complain(ledger, "caller %u hangs", seat);
                return;
            }
            if (LOAD_RELAXED(&ledger->complaints) > 0)
                return;
            replace_if_ended(killer, seat);
        }
    }
}

static uint64_t worker_kills(const struct killer *killer)
{
    return killer->worker_kills + LOAD_RELAXED(&killer->site.ledger->worker_fuses.lit);
}

static uint64_t caller_kills(const struct killer *killer)
{
    return killer->caller_kills + LOAD_RELAXED(&killer->site.ledger->caller_fuses.lit);
}

static uint64_t kills(const struct killer *killer)
{
    return worker_kills(killer) + caller_kills(killer);
}

/* The kills make some of these upgrades fail, and a later one may call off an earlier. */
static void revise_a_program(struct killer *killer)
{
    const struct program *program = &programs[random_below(&killer->random, PROGRAMS)];

    site_revise(&killer->site, program, random_below(&killer->random, 1000));
    killer->revisions++;
}

static void storm(struct killer *killer, uint64_t until_kills)
{
    struct ledger *ledger = killer->site.ledger;

    while (kills(killer) < until_kills && LOAD_RELAXED(&ledger->complaints) == 0) {
        adopt_newcomers(killer);
        resume_due(killer, clock_now());
        replace_if_ended(killer, random_below(&killer->random, LEDGER_CALLERS));
        if (killer->revisions < kills(killer) / KILLS_PER_UPGRADE)
            revise_a_program(killer);
        if (random_below(&killer->random, 16) == 0)
            strike_caller(killer);
        else
            strike_worker(killer);
        nap(random_below(&killer->random, LONGEST_GAP_US));
    }
}

static void run(struct killer *killer, uint64_t wanted)
{
    struct ledger *ledger = killer->site.ledger;

    for (size_t i = 0; i < MOST_TARGETS; i++)
        killer->targets[i].pidfd = -1;
    for (uint32_t seat = 0; seat < LEDGER_CALLERS; seat++)
        start_caller(killer, seat);
    for (uint64_t goal = KILLS_PER_CALM;; goal += KILLS_PER_CALM) {
        storm(killer, clock_earlier(wanted, goal));
        await_calm(killer);
        if (kills(killer) >= wanted || LOAD_ORDERED(&ledger->complaints) > 0)
            break;
        if (goal % KILLS_PER_REPORT == 0)
            printf("%" PRIu64 " kills so far\n", goal);
        ADD_ORDERED(&ledger->calm, 1);
    }
    for (uint32_t seat = 0; seat < LEDGER_CALLERS; seat++)
        end_caller(killer, seat);
}

/* Returns what is wrong with an entry, if anything. */
static const char *audit_entry(struct entry entry)
{
    if (entry.program == 0)
        return entry.runs > 0 ? "it was never sent" : NULL;
    if (entry.verdict == VERDICT_NONE)
        return "it has no verdict";
    if (entry.runs > 1 + programs[entry.program - 1].retries)
        return "that is more than its retries allow";
    if (entry.verdict != VERDICT_ORPHANED && !entry.started && entry.runs > 0)
        return "its reply said that it never started";
    return entry.verdict == 1 + MESH_CALL_OK && entry.runs == 0 ? "it was answered" : NULL;
}

static void audit(struct ledger *ledger)
{
    uint64_t verdicts[UINT8_MAX + 1] = {0}, retried = 0, withdrawn = 0;

    for (uint32_t call = 1; call <= ledger->last_call; call++) {
        struct entry entry = ledger->entries[call];
        const char *problem = audit_entry(entry);

        if (problem)
            ledger_complain(ledger, "call %u ran %u times, and %s", call, entry.runs, problem);
        verdicts[entry.verdict]++;
        retried += entry.runs > 1;
        withdrawn += entry.verdict == 1 + MESH_CALL_TIMED_OUT && !entry.started;
    }
    printf("calls %u\n", ledger->last_call);
    for (mesh_status status = MESH_CALL_OK; status <= MESH_CALL_TIMED_OUT; status++)
        printf("%s %" PRIu64 "\n", mesh_status_name(status), verdicts[1 + status]);
    printf("orphaned %" PRIu64 "\nwithdrawn %" PRIu64 "\nretried %" PRIu64 "\ncomplaints %u\n",
           verdicts[VERDICT_ORPHANED], withdrawn, retried, ledger->complaints);
}

static uint64_t number_from(const char *text)
{
    char *end;
    uint64_t number = strtoull(text, &end, 10);

    if (end == text || *end != '\0')
        errx(2, "%s is not a number", text);
    return number;
}

int main(int argc, char **argv)
{
    static struct killer killer;

    if (argc != 4 && argc != 5)
        errx(2, "usage: chaos MESHVISORD VICTIM KILLS [SEED]");
    uint64_t wanted = number_from(argv[3]);
    killer.random = argc == 5 ? number_from(argv[4]) : clock_now() % UINT32_MAX;
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("seed %" PRIu64 "\n", killer.random);
    site_open(&killer.site, argv[1], argv[2]);
    killer.site.ledger->seed = killer.random;

    uint64_t start = clock_now();
    run(&killer, wanted);
    printf("worker_kills %" PRIu64 "\ncaller_kills %" PRIu64 "\npauses %" PRIu64 "\n",
           worker_kills(&killer), caller_kills(&killer), killer.pauses);
    printf("kills_per_second %" PRIu64 "\n", kills(&killer) * NS_PER_S / (clock_now() - start));
    /* First, so that a call which runs late is counted too. */
    site_stop(&killer.site);
    printf("upgrades %" PRIu64 "\n", site_count_upgrades(&killer.site));
    audit(killer.site.ledger);
    if (killer.site.ledger->complaints > 0)
        errx(1, "failed; the ledger, and the logs with any worker's complaints, are in %s",
             killer.site.folder);
    site_remove(&killer.site);
    return 0;
}
