/*
 * A task file, with all that the supervisor keeps about it.
 *
 * Successive images share one while its limits suit them, so that callers notice no upgrade.
 * Otherwise the old one's gate sends them to the new one.
 */
#ifndef CALLS_CHANNEL_H
#define CALLS_CHANNEL_H

#include "daemon/calls/trim.h"

struct channel {
    uint64_t number; /* tells it from every other, ever */
    unsigned holders;
    struct task_files files;
    struct direct direct;
    struct trimmer trimmer;

    ev_io woken;
    bool *touched; /* set when a node wakes the supervisor */
};

/* The caller is its one holder. Slow work goes to the background thread. */
struct channel *channel_open(const struct manifest *manifest, struct descriptors *budget,
                             struct job_thread *thread, bool *touched, struct error *error);

/* Whether a manifest's limits are the ones that it was made for. */
bool channel_suits(const struct channel *channel, const struct manifest *manifest);

/* Call it about once a second. */
void channel_tick(struct channel *channel);

void channel_release(struct channel *channel);

#endif
