/*
 * The kill test:  chaos MESHVISORD VICTIM KILLS [SEED]
 *
 * It starts a supervisor and loads its programs with calls, while it kills and pauses workers,
 * templates and callers, and upgrades programs, at random. Some tasks crash, and some hang until
 * the supervisor ends them. Then it audits the ledger, which has an entry for every call.
 *
 * The seed fixes each call's plan and the killer's dice, but not the kernel's scheduling.
 */
#include "tests/tools/chaos.h"

#include "base/array.h"

#include <err.h>
#include <inttypes.h>
#include <stdio.h>

enum {
    KILLS_PER_REPORT = 10000
};

static const struct program programs[] = {
    {"pool", POOL, 3, .takes_poison = true},
    {"threads", "", 2, .threaded = true, .takes_poison = true},
    {"pool-again", POOL STANDBY, 2, .retries = 2, .takes_poison = true},
    /* No poison, so that every death blames all its calls, and their runs have a bound. */
    {"threads-again", "", 2, .retries = 1, .threaded = true},
    {"window", "", 1, .takes_poison = true, .has_window = true},
    /* No poison, so that only a kill for a task that hangs could interrupt another. */
    {"threads-hang", "", 3, .threaded = true, .hangs = true},
    {"pool-hang", POOL, 2, .retries = 1, .hangs = true},
    {"window-hang", "", 1, .has_window = true, .hangs = true},
    {"huge", POOL, 1, .retries = 2, .takes_poison = true, .is_huge = true},
    {"steady", POOL, 1, .is_steady = true},
    {"forks", POOL PRELOAD, 2, .retries = 1, .takes_poison = true},
    {"forked-threads", PRELOAD, 2, .threaded = true, .takes_poison = true},
    {"keepers", POOL PRELOAD "max_tasks = 1\n", 1, .takes_poison = true, .hangs = true},
};

static const struct habit habits[] = {
    {0, 1, false},  {0, LEDGER_DEPTH, false},
    {1, 1, false},  {1, 8, true},
    {2, 1, false},  {2, 8, false},
    {3, 4, false},  {4, 2, false},
    {5, 1, false},  {5, 4, true},
    {6, 4, false},  {7, 2, false},
    {8, 2, false},  {9, 1, false},
    {10, 4, false}, {11, 2, false},
    {12, 2, false},
};

static const struct cast cast = {.programs = programs,
                                 .count = ARRAY_LEN(programs),
                                 .habits = habits,
                                 .callers = ARRAY_LEN(habits),
                                 .workers = 21,
                                 .kills_per_upgrade = 20,
                                 .longest_gap_us = 50};

static void run(struct killer *killer, uint64_t wanted)
{
    uint64_t next_report = KILLS_PER_REPORT;

    killer_start(killer);
    while (killer_round(killer, wanted) && killer_kills(killer) < wanted) {
        if (killer_kills(killer) >= next_report) {
            printf("%" PRIu64 " kills so far\n", next_report);
            next_report += KILLS_PER_REPORT;
        }
    }
    killer_truce(killer);
    killer_stop(killer);
}

static void report_logs(const struct site *site)
{
    printf("upgrades %" PRIu64 "\n", site_count_log_lines(site, "upgraded to image"));
    printf("killed_abandoned %" PRIu64 "\n", site_count_log_lines(site, "its caller gave up"));
    printf("killed_at_limit %" PRIu64 "\n", site_count_log_lines(site, "the call's limit"));
}

int main(int argc, char **argv)
{
    static struct killer killer;

    if (argc != 4 && argc != 5)
        errx(2, "usage: chaos MESHVISORD VICTIM KILLS [SEED]");
    uint64_t wanted = number_from(argv[3]);
    killer.random = seed_from(argv[4]);
    site_open(&killer.site, &cast, argv[1], argv[2], killer.random);

    uint64_t start = clock_now();
    run(&killer, wanted);
    killer_report(&killer);
    printf("kills_per_second %" PRIu64 "\n",
           killer_kills(&killer) * NS_PER_S / (clock_now() - start));
    /* First, so that a call which runs late is counted too. */
    site_stop(&killer.site);
    report_logs(&killer.site);
    audit_calls(&killer.site);
    site_close(&killer.site);
    return 0;
}
