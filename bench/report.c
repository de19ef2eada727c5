#include "bench/report.h"

#include <stdio.h>
#include <stdlib.h>

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

double report_quantile(double *values, size_t count, double share)
{
    size_t rank = (size_t)(share * (double)count);

    qsort(values, count, sizeof *values, compare);
    return values[rank < count ? rank : count - 1];
}

double report_ratio(const struct result *ours, const struct result *peer, enum unit unit)
{
    double ratios[REPORT_MAX_ROUNDS] = {0};

    for (size_t i = 0; i < ours->rounds; i++) {
        double ratio = ours->round_ns[i] / peer->round_ns[i];

        ratios[i] = unit == UNIT_TIME ? ratio : 1 / ratio;
    }
    return report_quantile(ratios, ours->rounds, 0.5);
}

void report_title(const char *name, const char *about, unsigned nodes)
{
    if (nodes > 0)
        printf("\n%s, nodes = %u: %s\n", name, nodes, about);
    else
        printf("\n%s: %s\n", name, about);
    fflush(stdout);
}

void report_skipped(const char *what, const char *why)
{
    printf("  SKIPPED %s: %s\n", what, why);
}

static void print_time(double ns)
{
    printf(" %9.*f us", ns < 1e3 ? 3 : ns < 1e5 ? 2 : 0, ns / 1e3);
}

static void print_figures(const struct result *result, enum unit unit)
{
    struct result sorted = *result;
    double ns = report_quantile(sorted.round_ns, sorted.rounds, 0.5);

    printf("  %-20s", result->name);
    if (unit == UNIT_TIME)
        print_time(ns);
    else
        printf(" %8.3f M/s", 1e3 / ns);
    print_time(result->p99_ns);
    print_time(result->cpu_ns);
}

static void print_verdict(const char *target, bool met)
{
    printf("  %-13s %s", target, met ? "met" : "MISSED");
}

void report_ours(const struct result *ours, enum unit unit)
{
    printf("  %-20s %12s %12s %12s %9s  %s\n", "", "median", "p99", "CPU a call", "ours/peer",
           "target");
    print_figures(ours, unit);
    putchar('\n');
}

void report_peer(const struct result *ours, const struct result *peer, enum unit unit,
                 struct target target)
{
    double ratio = report_ratio(ours, peer, unit);
    bool met = unit == UNIT_TIME ? ratio <= target.ratio : ratio >= target.ratio;

    print_figures(peer, unit);
    printf(" %9.3f", ratio);
    if (target.text != NULL)
        print_verdict(target.text, met);
    putchar('\n');
}

static void print_heading(const char *ours, const char *peer, const char *ratio)
{
    printf("  %-33s %12s %12s %9s  %s\n", "", ours, peer, ratio, "target");
}

void report_amounts(const char *peer)
{
    print_heading("meshvisor", peer, "ours/peer");
}

void report_columns(const char *ours, const char *peer)
{
    print_heading(ours, peer, "ratio");
}

void report_amount(const char *what, double ours, double peer, const char *target, bool met)
{
    report_paired_amount(what, ours, peer, peer > 0 ? ours / peer : -1, target, met);
}

void report_paired_amount(const char *what, double ours, double peer, double ratio,
                          const char *target, bool met)
{
    printf("  %-33s %12.2f %12.2f", what, ours, peer);
    if (ratio >= 0)
        printf(" %9.3f", ratio);
    else
        printf(" %9s", "-");
    if (target != NULL)
        print_verdict(target, met);
    putchar('\n');
}
