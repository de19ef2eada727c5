/* Turns samples into figures and verdicts, and prints them. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    REPORT_MAX_ROUNDS = 256
};

/* What one side of a row measured. Round i of each side was taken at nearly the same moment. */
struct result {
    const char *name;
    double round_ns[REPORT_MAX_ROUNDS]; /* for one call */
    size_t rounds;
    double p99_ns, cpu_ns;
};

/* A bound on our figure divided by the peer's. With no `text` the peer is only for reference. */
struct target {
    const char *text;
    double ratio;
};

enum unit {
    UNIT_TIME, /* for a call; the ratio must be at most the target */
    UNIT_RATE  /* of calls; the ratio must be at least the target */
};

/* The value that the given share of them do not exceed. Sorts them. */
double report_quantile(double *values, size_t count, double share);

/* The median of the rounds' ratios. */
double report_ratio(const struct result *ours, const struct result *peer, enum unit unit);

/* `nodes` is 0 for a row that does not vary it. */
void report_title(const char *name, const char *about, unsigned nodes);
void report_skipped(const char *what, const char *why);

/* A table: our line, then one for each peer. */
void report_ours(const struct result *ours, enum unit unit);
void report_peer(const struct result *ours, const struct result *peer, enum unit unit,
                 struct target target);

/* A table of amounts, whose targets are not ratios. */
void report_amounts(const char *peer);
void report_columns(const char *ours, const char *peer); /* the same, under other headings */
void report_amount(const char *what, double ours, double peer, const char *target, bool met);

/* The same, with the median of the rounds' own ratios. */
void report_paired_amount(const char *what, double ours, double peer, double ratio,
                          const char *target, bool met);

#endif
