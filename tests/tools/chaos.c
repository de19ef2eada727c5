/*
 * The kill test:  chaos MESHVISORD VICTIM BLOWS [SEED]
 *
 * It starts a supervisor and loads its programs with calls, while it kills and pauses workers,
 * templates and callers, and upgrades programs, at random. Some tasks crash, and some hang until
 * the supervisor ends them. Some programs are sandboxed, some calls are streams, some are
 * cancelled, and some callers are other users. Then it audits the ledger, which has an entry for
 * every call.
 *
 * A blow is a kill or a pause. SIGINT or SIGTERM ends the run early, with its audit and totals.
 * The seed fixes each call's plan and the killer's dice, but not the kernel's scheduling.
 */
#include "tests/tools/chaos.h"

#include "abi/atomics.h"
#include "base/array.h"
#include "sandbox/sandbox.h"

#include <err.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

enum {
    BLOWS_PER_REPORT = 10000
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
    {"keepers", POOL PRELOAD, 1, .takes_poison = true, .hangs = true, .is_kept = true},
    {"streams", POOL, 2, .retries = 2, .takes_poison = true, .emits = true},
    {"streams-hang", "", 2, .retries = 1, .threaded = true, .hangs = true, .emits = true},
    {"window-emits", "", 1, .retries = 1, .takes_poison = true, .has_window = true, .emits = true},
    {"boxed", POOL, 2, .retries = 1, .takes_poison = true, .emits = true, .is_sandboxed = true},
    {"boxed-forks", PRELOAD, 2, .threaded = true, .hangs = true, .emits = true,
     .is_sandboxed = true},
    {"boxed-keepers", POOL PRELOAD, 1, .retries = 1, .takes_poison = true, .hangs = true,
     .emits = true, .is_kept = true, .is_sandboxed = true},
};

#define POLLS .polls = true
#define GUEST .is_guest = true
#define ADMIN .is_guest = false

static const struct habit habits[] = {
    {0, 1, GUEST},  {0, LEDGER_DEPTH, ADMIN},
    {0, 2, GUEST},  {1, 1, ADMIN},
    {1, 8, POLLS},  {2, 1, ADMIN},
    {2, 8, GUEST},  {3, 4, ADMIN},
    {4, 2, ADMIN},  {5, 1, GUEST},
    {5, 4, POLLS},  {6, 4, ADMIN},
    {7, 2, ADMIN},  {8, 2, ADMIN},
    {9, 1, ADMIN},  {10, 4, GUEST},
    {11, 2, ADMIN}, {12, 2, ADMIN},
    {13, 4, GUEST}, {13, 2, POLLS},
    {14, 4, ADMIN}, {15, 2, GUEST},
    {15, 1, ADMIN}, {16, 4, GUEST},
    {16, 1, GUEST}, {17, 2, POLLS},
    {18, 2, GUEST}, {18, 1, ADMIN},
};

static const struct cast cast = {
    .programs = programs,
    .count = ARRAY_LEN(programs),
    .habits = habits,
    .callers = ARRAY_LEN(habits),
    .workers = 30,
    .kills_per_upgrade = 20,
    .longest_gap_us = 50,
    .most_extra_strikes = 2,
    /* Some totals are counts of log lines, which a rotation would hide. */
    .log_size = "1G"};

static const char *const case_names[CASES] = {
    [CASE_STREAM_WHOLE] = "streams_whole",        [CASE_STREAM_CUT] = "streams_cut",
    [CASE_STREAM_LEFT] = "streams_left",          [CASE_STREAM_RETRIED] = "streams_retried",
    [CASE_RETRY_WITHHELD] = "retries_withheld",   [CASE_PIECES_JOINED] = "joined",
    [CASE_CANCELLED_EARLY] = "cancelled_early",   [CASE_SANDBOXED_OK] = "sandboxed_ok",
    [CASE_SANDBOXED_KILLED] = "sandboxed_killed", [CASE_GUEST_OK] = "guests_ok",
    [CASE_GUEST_KILLED] = "guests_killed",        [CASE_GUEST_SEARCH] = "guests_searches",
};

static volatile sig_atomic_t is_interrupted;

static void interrupt(int number)
{
    (void)number;
    is_interrupted = true;
}

static void catch_interruptions(void)
{
    const struct sigaction action = {.sa_handler = interrupt, .sa_flags = SA_RESTART};

    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static void find_what_is_possible(struct site *site)
{
    struct error error;

    site->has_guests = guests_are_possible();
    site->has_sandboxes = sandbox_is_possible(&error);
    if (!site->has_guests)
        warnx("leaving out other users, since that needs root");
    if (!site->has_sandboxes)
        warnx("leaving out sandboxes: %s", error.text);
}

static bool is_left_out(const struct site *site, enum case_kind kind)
{
    if (kind >= CASE_GUEST_OK)
        return !site->has_guests;
    return kind >= CASE_SANDBOXED_OK && !site->has_sandboxes;
}

static bool has_met_everything(const struct killer *killer)
{
    for (enum case_kind kind = 0; kind < CASES; kind++)
        if (!is_left_out(&killer->site, kind) &&
            LOAD_RELAXED(&killer->site.ledger->cases[kind]) == 0)
            return false;
    return killer->template_kills > 0 && killer->template_pauses > 0;
}

/* A short run goes on, so that what it meets is not left to chance. */
static void meet_the_rest(struct killer *killer)
{
    uint64_t end = clock_now() + 2 * PATIENCE_NS;

    while (!has_met_everything(killer) && killer_round(killer))
        if (clock_now() > end)
            ledger_complain(killer->site.ledger, "one of its cases never came about");
}

static uint64_t blows_of(const struct killer *killer)
{
    return killer_kills(killer) + killer->pauses;
}

/* After a round every call so far has had its verdict, and its caller has judged that. */
static void report_progress(const struct killer *killer, uint64_t start)
{
    struct ledger *ledger = killer->site.ledger;

    printf("after %" PRIu64 " s: %" PRIu64 " kills, %" PRIu64 " pauses, %u calls, %u complaints\n",
           (clock_now() - start) / NS_PER_S, killer_kills(killer), killer->pauses,
           LOAD_RELAXED(&ledger->last_call), LOAD_RELAXED(&ledger->complaints));
}

static void run(struct killer *killer, uint64_t wanted, uint64_t start)
{
    uint64_t next_report = BLOWS_PER_REPORT;

    killer_start(killer);
    while (killer_round(killer) && blows_of(killer) < wanted && !is_interrupted) {
        if (blows_of(killer) >= next_report) {
            report_progress(killer, start);
            next_report += BLOWS_PER_REPORT;
        }
    }
    meet_the_rest(killer);
    killer_truce(killer);
    killer_stop(killer);
}

static void report_logs(const struct site *site)
{
    printf("upgrades %" PRIu64 "\n", site_count_log_lines(site, "upgraded to image"));
    printf("killed_abandoned %" PRIu64 "\n", site_count_log_lines(site, "its caller gave up"));
    printf("killed_at_limit %" PRIu64 "\n", site_count_log_lines(site, "the call's limit"));
}

static void report_cases(const struct site *site)
{
    for (enum case_kind kind = 0; kind < CASES; kind++)
        if (!is_left_out(site, kind))
            printf("%s %" PRIu64 "\n", case_names[kind], site->ledger->cases[kind]);
}

int main(int argc, char **argv)
{
    static struct killer killer;

    if (argc != 4 && argc != 5)
        errx(2, "usage: chaos MESHVISORD VICTIM BLOWS [SEED]");
    uint64_t wanted = number_from(argv[3]);
    killer.random = seed_from(argv[4]);
    find_what_is_possible(&killer.site);
    site_open(&killer.site, &cast, argv[1], argv[2], killer.random);

    uint64_t start = clock_now();
    catch_interruptions();
    run(&killer, wanted, start);
    killer_report(&killer);
    printf("kills_and_pauses_per_second %" PRIu64 "\n",
           blows_of(&killer) * NS_PER_S / (clock_now() - start));
    /* First, so that a call which runs late is counted too. */
    site_stop(&killer.site);
    report_logs(&killer.site);
    report_cases(&killer.site);
    audit_calls(&killer.site);
    site_close(&killer.site);
    return 0;
}
