/*
 * What a program has done since it was loaded, through all its images and views.
 *
 * Nodes do nothing for this. We look at their words at each tick, and when somebody asks.
 *
 * Their words can wrap, so a `struct total` sums each rise; mailbox/trace.h dates the tasks,
 * and usage.h follows CPU time. top, metrics and trace all get these by one command, METRICS, which
 * control/metrics.c answers. Resident memory is read only then, on a background thread.
 */
#ifndef PROGRAM_TOTALS_H
#define PROGRAM_TOTALS_H

#include "daemon/mailbox/trace.h"
#include "daemon/program/usage.h"

/*
 * A 64-bit total of a word that workers raise. The word may wrap, start again or be written over;
 * the total only ever rises, and only by what a count could have done. Start from zero.
 */
struct total {
    uint64_t sum;
    uint64_t seen; /* the word, at the last look */
    uint32_t pace; /* the most that a 32-bit word has risen between two looks */
};

/* For a 32-bit word, which must rise by less than 2^31 between looks. */
void total_follow(struct total *total, uint32_t word);

/* For a 64-bit word, which never wraps. A rise that would take the sum past `most` is damage. */
void total_follow64(struct total *total, uint64_t word, uint64_t most);

enum inbox_count {
    INBOX_PUSHED,
    INBOX_FULL,
    INBOX_EMPTY,
    INBOX_COUNTS
};

struct totals {
    uint64_t began;
    struct total counters[MESH_COUNTERS];
    uint64_t fences; /* the unused words on either side of the counters */
    struct total inbox[INBOX_COUNTS];
    bool has_stepped;    /* until then its inbox may still be filled from a checkpoint */
    bool inbox_was_open; /* these two before the view could last change */
    uint32_t pipe_epoch;
    struct total busy_ns[MESH_PROG_MAX_NODES], tasks[MESH_PROG_MAX_NODES];
    struct usage usage;
    struct trace trace;
};

/* Once the program has its slot. */
void totals_start(struct program *program);

void totals_follow(struct program *program);

/* Around whatever may clear, restore or replace the view, and with it the inbox's counts. */
void totals_before_view_changes(struct program *program);
void totals_after_view_changes(struct program *program);

/* After anything else that does. */
void totals_skip_inbox(struct program *program);

#endif
