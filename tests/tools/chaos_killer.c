/* Kills and pauses workers and callers at random, and replaces the callers. */
#include "abi/atomics.h"
#include "tests/tools/chaos.h"

#include <err.h>
#include <inttypes.h>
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
    MOST_FUSES = 2, /* on offer at once */
    LONGEST_PAUSE_US = 5000,
    HANGS_PER_TRUCE = 4, /* for each remedy */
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

static bool knows(const struct killer *killer, pid_t pid)
{
    for (size_t i = LEDGER_CALLERS; i < MOST_TARGETS; i++)
        if (killer->targets[i].pid == pid && !has_ended(&killer->targets[i]))
            return true;
    return false;
}

/* The pidfd comes first: if its process is still there to be signalled, the parent was its own. */
static void adopt_worker(struct killer *killer, pid_t newcomer)
{
    pid_t pid = abs(newcomer);

    if (knows(killer, pid))
        return;
    for (size_t i = LEDGER_CALLERS; i < MOST_TARGETS; i++) {
        struct target *target = &killer->targets[i];

        if (target->pidfd >= 0 && !has_ended(target))
            continue;
        forget(target);
        *target =
            (struct target){.pidfd = open_pidfd(pid), .pid = pid, .is_template = newcomer < 0};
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
    if (target->resume_at != 0 || !send_signal(target, SIGSTOP))
        return;
    killer->pauses++;
    killer->template_pauses += target->is_template;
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
    if (LOAD_ORDERED(&fuses->offered) < LOAD_ORDERED(&fuses->lit) + MOST_FUSES)
        ADD_ORDERED(&fuses->offered, 1);
}

static void strike_caller(struct killer *killer)
{
    uint32_t seat = random_below(&killer->random, killer->site.cast->callers);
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
        &killer
             ->targets[LEDGER_CALLERS + random_below(&killer->random, killer->site.cast->workers)];
    uint32_t dice = random_below(&killer->random, 4);

    if (target->pidfd < 0 || has_ended(target))
        return;
    if (dice == 0) {
        killer->worker_kills += send_signal(target, SIGKILL);
        killer->template_kills += target->is_template;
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
    for (uint32_t seat = 0; seat < killer->site.cast->callers; seat++) {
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

/* By now nobody wants any of them, and a call need not have been waiting behind one. */
static void await_end_of_hangs(struct ledger *ledger)
{
    uint64_t end = clock_now() + PATIENCE_NS;

    for (; LOAD_RELAXED(&ledger->complaints) == 0 && ledger_has_hanging_task(); nap(200))
        if (clock_now() > end)
            ledger_complain(ledger, "a task that nobody wants still hangs");
}

static uint64_t worker_kills(const struct killer *killer)
{
    return killer->worker_kills + LOAD_RELAXED(&killer->site.ledger->worker_fuses.lit);
}

static uint64_t caller_kills(const struct killer *killer)
{
    return killer->caller_kills + LOAD_RELAXED(&killer->site.ledger->caller_fuses.lit);
}

uint64_t killer_kills(const struct killer *killer)
{
    return worker_kills(killer) + caller_kills(killer);
}

/* The kills make some of these upgrades fail, and a later one may call off an earlier. */
static void revise_a_program(struct killer *killer)
{
    const struct cast *cast = killer->site.cast;
    const struct program *program = &cast->programs[random_below(&killer->random, cast->count)];

    site_revise(&killer->site, program, random_below(&killer->random, 1000));
    kill(killer->site.supervisor, SIGHUP);
    killer->revisions++;
}

/* The killer must wait for a CPU after each nap, and meanwhile calls go by unharmed. */
static void strike_volley(struct killer *killer)
{
    uint32_t strikes = 1 + random_below(&killer->random, 1 + killer->site.cast->most_extra_strikes);

    while (strikes-- > 0)
        (random_below(&killer->random, 16) == 0 ? strike_caller : strike_worker)(killer);
}

static void storm(struct killer *killer, uint64_t until_kills)
{
    const struct cast *cast = killer->site.cast;
    struct ledger *ledger = killer->site.ledger;

    while (killer_kills(killer) < until_kills && LOAD_RELAXED(&ledger->complaints) == 0) {
        adopt_newcomers(killer);
        resume_due(killer, clock_now());
        replace_if_ended(killer, random_below(&killer->random, killer->site.cast->callers));
        if (cast->kills_per_upgrade > 0 &&
            killer->revisions < killer_kills(killer) / cast->kills_per_upgrade)
            revise_a_program(killer);
        strike_volley(killer);
        nap(random_below(&killer->random, cast->longest_gap_us));
    }
}

void killer_start(struct killer *killer)
{
    for (size_t i = 0; i < MOST_TARGETS; i++)
        killer->targets[i] = (struct target){.pidfd = -1};
    for (uint32_t seat = 0; seat < killer->site.cast->callers; seat++)
        start_caller(killer, seat);
}

static void end_calm(struct ledger *ledger)
{
    if (LOAD_ORDERED(&ledger->calm) % 2 == 1)
        ADD_ORDERED(&ledger->calm, 1);
}

bool killer_round(struct killer *killer)
{
    struct ledger *ledger = killer->site.ledger;

    end_calm(ledger);
    storm(killer, killer_kills(killer) + KILLS_PER_CALM);
    await_calm(killer);
    await_end_of_hangs(ledger);
    return LOAD_ORDERED(&ledger->complaints) == 0;
}

static void withdraw_fuse(struct fuses *fuses)
{
    STORE_ORDERED(&fuses->offered, LOAD_ORDERED(&fuses->lit));
}

static bool has_met_every_hang(struct ledger *ledger)
{
    for (enum remedy remedy = REMEDY_NONE + 1; remedy < REMEDIES; remedy++)
        if (LOAD_RELAXED(&ledger->hangs[remedy]) < HANGS_PER_TRUCE)
            return false;
    return true;
}

void killer_truce(struct killer *killer)
{
    struct ledger *ledger = killer->site.ledger;
    uint64_t end = clock_now() + PATIENCE_NS;

    withdraw_fuse(&ledger->worker_fuses);
    memset(ledger->hangs, 0, sizeof ledger->hangs);
    end_calm(ledger);
    for (; LOAD_RELAXED(&ledger->complaints) == 0 && !has_met_every_hang(ledger); nap(200)) {
        replace_if_ended(killer, random_below(&killer->random, killer->site.cast->callers));
        if (clock_now() > end)
            ledger_complain(ledger, "the programs whose tasks hang no longer serve");
    }
    await_calm(killer);
    await_end_of_hangs(ledger);
}

void killer_stop(struct killer *killer)
{
    withdraw_fuse(&killer->site.ledger->worker_fuses);
    for (uint32_t seat = 0; seat < killer->site.cast->callers; seat++)
        end_caller(killer, seat);
    for (size_t i = 0; i < MOST_TARGETS; i++)
        forget(&killer->targets[i]);
}

void killer_report(const struct killer *killer)
{
    printf("worker_kills %" PRIu64 "\ncaller_kills %" PRIu64 "\npauses %" PRIu64 "\n",
           worker_kills(killer), caller_kills(killer), killer->pauses);
    printf("template_kills %" PRIu64 "\ntemplate_pauses %" PRIu64 "\n", killer->template_kills,
           killer->template_pauses);
}
