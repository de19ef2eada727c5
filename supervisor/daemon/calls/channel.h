/*
 * A program's task file and the files beside it, with all that the supervisor knows about them.
 * The rest of the daemon reaches them only through this header.
 *
 * Successive images share a channel while its limits suit them, so that callers notice no upgrade.
 * Otherwise the old one's gate is set to GATE_MOVED, which sends callers to the new one.
 */
#ifndef CALLS_CHANNEL_H
#define CALLS_CHANNEL_H

#include "daemon/calls/running.h"
#include "proto/frame.h"

struct channel;

/* The caller is its one holder. wake(context) is called when a node signals the supervisor. */
struct channel *channel_open(const struct manifest *manifest, struct descriptors *budget,
                             struct job_thread *thread, void (*wake)(void *), void *context,
                             struct error *error);

/* Holds it once more, if a new image with this manifest can go on using it. Otherwise NULL. */
struct channel *channel_share(struct channel *channel, const struct manifest *manifest);
void channel_release(struct channel *channel);

/* Call it about once a second. */
void channel_tick(struct channel *channel);

/* Rewrites the words that a new process reads first. */
void channel_mend(struct channel *channel, uint32_t slot, uint32_t nodes);

/* A sandboxed program's own mailbox, or NULL. */
const struct segment *channel_mailbox(const struct channel *channel);

/* Makes the ticket ring use this channel's words and doorbell. */
void channel_serve_ring(struct channel *channel, struct dispatch *dispatch);
void channel_count_into(struct channel *channel, struct outcomes *outcomes);
void channel_gather(struct channel *channel); /* into those */
struct paths channel_paths(struct channel *channel, struct dispatch *dispatch);

/* Asks the next node that finds its inbox empty to wake the supervisor. */
void channel_watch_inbox(struct channel *channel);

/* Processes. */

/*
 * Fills in what a new process inherits: a sound shelf, which may be a new one, and its own mailbox
 * if it has one. `fds` has a place for each up to TASK_FILE_SHELF_FD.
 */
void channel_give_descriptors(struct channel *channel, int *fds);

/* For a worker that is built with our SDK, which alone uses the task file. */
void channel_begin_run(struct channel *channel, struct node_range nodes, uint64_t output_pipe);
void channel_halt(struct channel *channel, struct node_range nodes);
struct process_words *channel_process_words(struct channel *channel, struct node_range nodes);
bool channel_nodes_are_sound(const struct channel *channel, struct node_range nodes);

/* For any worker: before the program's first node runs, and when these have stopped. */
void channel_reset_bell(struct channel *channel);
void channel_end_run(struct channel *channel, struct node_range nodes, bool died, bool others_run);

/* Callers. */

/* A connection that leases pages. */
struct lessee {
    uint64_t number;
    struct caller caller;
    bool admin;
    bool is_first; /* it has none yet */
};

/* Fills in the lease's pages, and the files that go with them. */
bool channel_lease(struct channel *channel, struct lessee lessee, size_t wanted,
                   Meshpb__Lease *lease, struct frame_files *files, struct error *error);
void channel_end_lease(struct channel *channel, uint64_t lessee);

/* Queues a call as a caller would, for a replay or a probe. Returns its page, or NULL. */
struct page *channel_submit(struct channel *channel, const struct call *call, struct error *error);

/* A gate that refuses also answers what is queued. GATE_MOVED is final. */
void channel_set_gate(struct channel *channel, enum gate gate);
enum gate channel_gate(const struct channel *channel);

uint64_t channel_number(const struct channel *channel); /* tells it from every other, ever */
uint64_t channel_done(struct channel *channel);         /* calls on its pages that have finished */
size_t channel_waiting(const struct channel *channel);

/* Whether any holds a lease; and whether one has done anything that a tick should see. */
bool channel_has_callers(const struct channel *channel);
bool channel_callers_have_stirred(const struct channel *channel);

#endif
