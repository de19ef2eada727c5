/* What a full house costs while nothing happens, beside runsvdir with as many services. */
#include "bench/bare.h"
#include "bench/family.h"
#include "bench/house.h"
#include "bench/report.h"
#include "bench/rows.h"
#include "bench/run.h"
#include "bench/runit.h"

enum {
    PROGRAMS = 32,
    SETTLE_MS = 8500,
    WATCH_S = PROGRAMS /* a resting program gets one whole tick in that time */
};

struct idler {
    struct family supervisors, workers;
    double megabytes, wakes, worker_wakes, cpu_us;
};

static void start_ours(struct idler *idler)
{
    pid_t supervisor = house_start(PROGRAMS, 1, "");

    for (unsigned i = 0; i < PROGRAMS; i++)
        mesh_client_close(house_open(i));
    family_add(&idler->supervisors, supervisor);
    family_add_children(&idler->workers, supervisor);
}

static void start_runit(struct idler *idler)
{
    pid_t runsvdir = runit_start_many(PROGRAMS);

    family_add(&idler->supervisors, runsvdir);
    family_add_children(&idler->supervisors, runsvdir);
    for (size_t i = 1; i < idler->supervisors.count; i++)
        family_add_children(&idler->workers, idler->supervisors.pids[i]);
}

/* Subtracting the counts at the start, and adding those at the end, leaves the difference. */
static void add_counts(struct idler *idler, double sign)
{
    uint64_t cpu_ns = family_cpu_ns(&idler->supervisors) + family_cpu_ns(&idler->workers);

    idler->wakes += sign * (double)family_context_switches(&idler->supervisors);
    idler->worker_wakes += sign * (double)family_context_switches(&idler->workers);
    idler->cpu_us += sign * (double)cpu_ns / 1e3;
}

/* The dead are very quiet, and must not pass for idle. */
static void check_alive(const struct idler *idler)
{
    struct family tree = {0};
    size_t alive = 0;

    family_add_tree(&tree, idler->supervisors.pids[0]);
    for (size_t i = 0; i < idler->workers.count; i++)
        alive += family_has(&tree, idler->workers.pids[i]);
    if (alive != PROGRAMS)
        run_fail("%zu of %d idle workers ran from start to end", alive, PROGRAMS);
}

static void finish(struct idler *idler)
{
    add_counts(idler, 1);
    idler->wakes /= WATCH_S;
    idler->worker_wakes /= WATCH_S;
    idler->cpu_us /= WATCH_S;
    idler->megabytes = (double)family_pss_bytes(&idler->supervisors) / 1e6;
    check_alive(idler);
}

void row_idle(unsigned nodes)
{
    struct idler ours = {0}, runit = {0}, ticker = {0};

    (void)nodes;
    start_runit(&runit);
    start_ours(&ours);
    family_add(&ticker.supervisors, bare_start_ticker());
    run_sleep_ms(SETTLE_MS);
    add_counts(&ticker, -1);
    add_counts(&ours, -1);
    add_counts(&runit, -1);
    run_sleep_ms(WATCH_S * 1000);
    add_counts(&ticker, 1);
    finish(&ours);
    finish(&runit);

    report_amounts("runit");
    report_amount("supervisor's PSS, MB", ours.megabytes, runit.megabytes, "under 3.5",
                  ours.megabytes < 3.5);
    report_amount("supervisor's wake-ups a second", ours.wakes, runit.wakes, "at most 2",
                  ours.wakes <= 2);
    report_amount("workers' wake-ups a second", ours.worker_wakes, runit.worker_wakes, "none",
                  ours.worker_wakes == 0);
    report_amount("CPU of all, us a second", ours.cpu_us, runit.cpu_us, "at most 100",
                  ours.cpu_us <= 100);
    report_amounts("bare ticker");
    report_amount("CPU of all, us a second", ours.cpu_us, ticker.cpu_us / WATCH_S, NULL, true);
}
