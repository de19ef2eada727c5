/*
 * What a program has done since it was loaded, through all its images and views.
 *
 * Nodes do nothing for this. We look at their words at each tick, and when somebody asks.
 *
 * Their words can wrap, so mailbox/total.h sums each rise; mailbox/trace.h dates the tasks,
 * and usage.h follows CPU time. top, metrics and trace all get these by one command, METRICS, which
 * control/metrics.c answers. Resident memory is read only then, on a background thread.
 */
#ifndef PROGRAM_TOTALS_H
#define PROGRAM_TOTALS_H

#include "daemon/mailbox/total.h"
#include "daemon/mailbox/trace.h"
#include "daemon/program/usage.h"

#include <mesh/abi/control_block.h>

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
