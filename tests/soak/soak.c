/*
 * The soak:  soak AGED VICTIM SECONDS [SEED]
 *
 * It is the kill test at an easier pace, with 32 programs of every kind, pipes between them, and an
 * administrator. AGED is the supervisor of aged.c, whose numbers are about to wrap.
 *
 * It runs in legs. After each the programs are put back as they were, and a census is taken of what
 * the supervisor holds. The first leg is the warm-up, and no later census may exceed its one.
 *
 * The seed fixes each call's plan and everyone's dice, but not the kernel's scheduling.
 */
#include "tests/soak/soak.h"

#include "abi/atomics.h"

#include <err.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

enum {
    LONGEST_LEG_SECONDS = 120
};

/* On a busy machine a short leg has to go on for longer. */
static bool has_met_everything(const struct site *site)
{
    const struct ledger *ledger = site->ledger;

    return LOAD_ORDERED(&ledger->upgrades) > 0 && LOAD_ORDERED(&ledger->rollbacks) > 0 &&
           LOAD_ORDERED(&ledger->scalings) > 0 && LOAD_ORDERED(&ledger->ticket_wraps) > 0 &&
           LOAD_ORDERED(&ledger->page_wraps) > 0 && audit_has_wrapped(site);
}

static void run_leg(struct killer *killer, uint64_t end, bool is_last)
{
    const struct site *site = &killer->site;
    uint64_t seed = random_below(&killer->random, UINT32_MAX);
    pid_t administrator = fork_tied(SIGKILL);

    if (administrator == 0)
        administrator_run(site, seed);
    killer_start(killer);
    while (killer_round(killer) && (clock_now() < end || (is_last && !has_met_everything(site))))
        if (clock_now() > end + PATIENCE_NS)
            ledger_complain(site->ledger, "some kind of change or wrap never happens");
    killer_stop(killer);

    int status = 0;
    kill(administrator, SIGKILL);
    if (waitpid(administrator, &status, 0) < 0 || !WIFSIGNALED(status) ||
        WTERMSIG(status) != SIGKILL)
        ledger_complain(site->ledger, "the administrator ended by itself");
}

static void run(struct killer *killer, uint64_t seconds)
{
    const struct site *site = &killer->site;
    uint64_t legs = seconds > 2 * LONGEST_LEG_SECONDS ? seconds / LONGEST_LEG_SECONDS : 2;
    struct census first;

    /* The totals start from the words that this finds. */
    administrator_ask(site, MESHPB__COMMAND__METRICS, "", 0);
    for (uint64_t leg = 0; leg < legs; leg++) {
        run_leg(killer, clock_now() + seconds * NS_PER_S / legs, leg == legs - 1);
        if (site->ledger->complaints > 0)
            break;
        administrator_settle(site);
        if (leg == 0)
            first = census_take(site, NULL);
        else
            census_take(site, &first);
    }
}

int main(int argc, char **argv)
{
    static struct killer killer;
    struct site *site = &killer.site;

    if (argc != 4 && argc != 5)
        errx(2, "usage: soak AGED VICTIM SECONDS [SEED]");
    uint64_t seconds = number_from(argv[3]);
    killer.random = seed_from(argv[4]);
    /* Or the gauge would count blocks that are free, in a thread's cache. */
    setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0", 1);
    site_open(site, cast_of_soak(), argv[1], argv[2], killer.random);

    run(&killer, seconds);
    killer_report(&killer);
    audit_counters(site);
    audit_pipes(site);
    site_stop(site);

    struct ledger *ledger = site->ledger;
    printf("upgrades %u\nrollbacks %u\nscalings %u\nchanges_failed %u\n", ledger->upgrades,
           ledger->rollbacks, ledger->scalings, ledger->changes_failed);
    printf("ticket_wraps %u\npage_wraps %u\n", ledger->ticket_wraps, ledger->page_wraps);
    audit_records(ledger);
    audit_calls(site);
    site_close(site);
    return 0;
}
