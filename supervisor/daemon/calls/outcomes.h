/* How a program's callers have fared since its load. abi/tally.h says who counts which call. */
#ifndef CALLS_OUTCOMES_H
#define CALLS_OUTCOMES_H

#include "daemon/calls/call.h"

enum {
    OUTCOMES_RECENT_TICKS = 60
};

struct share {
    uint64_t calls, failures; /* a cancelled call is neither */
};

/* Start from zero. */
struct outcomes {
    struct tally tally;
    struct failure {
        uint64_t at, time_ms; /* by both clocks; 0 if there has been none */
        Meshpb__Status status;
        char message[TASK_MESSAGE_BYTES]; /* escaped */
    } last_failure;

    uint64_t ticks;
    struct share at_tick[OUTCOMES_RECENT_TICKS];
};

/* The words of one channel, as they were at the last look. Start from zero. */
struct seen_tallies {
    uint64_t looked;
    uint64_t unserved[TALLY_VERDICTS];
    struct tally nodes[TASK_FILE_NODES];
};

/* For a verdict that the supervisor gives. */
void outcomes_count(struct outcomes *outcomes, const struct verdict *verdict);

static inline void outcomes_count_cancelled(struct outcomes *outcomes)
{
    outcomes->tally.verdicts[TALLY_CANCELLED]++;
}

/* Adds what callers, and the first `nodes` nodes, have counted since the last look. */
void outcomes_gather(struct outcomes *outcomes, struct seen_tallies *seen,
                     const struct task_file *file, const struct bell_file *bells, uint32_t nodes);

/* Since that. */
bool outcomes_callers_have_counted(const struct seen_tallies *seen, const struct bell_file *bells);

/* Call it about once a second. */
void outcomes_tick(struct outcomes *outcomes);

/* Of the last OUTCOMES_RECENT_TICKS. */
struct share outcomes_recent(const struct outcomes *outcomes);

#endif
