/*
 * The part of a channel that looks after direct calls, which do not pass through the supervisor. It
 * leases task pages, opens and shuts their gate, and gives the verdict when a node cannot.
 *
 * Of a sandboxed program's pages it believes only what their notes bear out (abi/notes.h).
 */
#ifndef CALLS_DIRECT_H
#define CALLS_DIRECT_H

#include "abi/pages.h"
#include "daemon/calls/death.h"
#include "daemon/calls/outcomes.h"
#include "daemon/calls/task_files.h"

/* Of the latest call on a page that has a note. Its timer goes with it from node to node. */
struct noted_call {
    uint32_t number;
    struct task_timer timer;
    bool was_queued, was_answered; /* at the last audit */
    uint32_t deaths;               /* that it has waited through, and that no call accounts for */
};

/* What we know of a page. */
struct page_record {
    struct user_pages *user; /* whose file it is in, or NULL */
    uint64_t holder;         /* a connection's number, or 0 */
    struct caller caller;    /* the latest holder */
    bool is_bell;            /* the first of its lease, on which the holder sleeps */
    uint32_t call, tries;    /* the tries that this call has used */

    uint32_t seen_use; /* at the last tick */
    bool is_trimmed;   /* since `use` last changed */
    bool is_borrowed;

    struct noted_call noted;
};

/* And on a node. */
struct node_record {
    bool runs;
    uint64_t began, done; /* of this run */
    uint64_t holding;     /* the word that `timer` is for */
    struct task_timer timer;
};

struct direct {
    struct task_files *files;
    struct outcomes *outcomes; /* its program's; NULL until that first uses it */
    enum gate gate;
    struct page_record *records;
    uint32_t count;    /* pages that were ever leased, which are the lowest ones */
    struct trim *trim; /* the one under way, or NULL */

    struct node_record nodes[TASK_FILE_NODES];
    uint32_t most_nodes;
    uint64_t
        answerers[NODE_SET_WORDS]; /* the nodes that callers have vouched for since the audit */
    uint64_t done;                 /* calls that nodes have finished, as of direct_count */
    struct seen_tallies seen;
};

/* NULL for one that is in no file. */
struct page *direct_page(const struct direct *direct, uint32_t index);

/* NULL for that too, and unless the program is sandboxed. */
struct page_note *direct_note(const struct direct *direct, uint32_t index);

/* Fills `pages`, and returns how many there were to be had. */
size_t direct_lease(struct direct *direct, struct user_pages *user, uint64_t holder, bool first,
                    uint32_t *pages, size_t wanted);

static inline void direct_name_caller(struct direct *direct, uint32_t index, struct caller caller)
{
    direct->records[index].caller = caller;
}

/* Queued calls are dropped. A page whose call is running is free once that ends. */
void direct_release(struct direct *direct, uint64_t holder);

void direct_set_gate(struct direct *direct, enum gate gate);

/* Before an SDK worker's nodes run, and after they have halted or their calls were settled. */
void direct_begin_run(struct direct *direct, uint32_t first_node, uint32_t node_count);
void direct_end_run(struct direct *direct, uint32_t first_node, uint32_t node_count);

/* False if something has written over the words of these running nodes. */
bool direct_nodes_are_sound(const struct direct *direct, uint32_t first_node, uint32_t node_count);

void direct_count(struct direct *direct);

static inline void direct_count_into(struct direct *direct, struct outcomes *outcomes)
{
    direct->outcomes = outcomes;
}

/* Adds to those outcomes what nodes and callers have counted. */
void direct_gather(struct direct *direct);

/* For running.h. */
void direct_list_running(struct direct *direct, struct running_calls *running);

/* Of a node's present task, on a page or the ring. */
bool direct_has_emitted(const struct direct *direct, int node);
void direct_settle(struct direct *direct, const struct running_call *call, const struct fate *fate);
void direct_expire(struct direct *direct, const struct running_call *call);

/*
 * After a crash with no call in hand. A sandboxed worker can put back the call that took it over,
 * for each of its successors in turn. So a call that waits through several of these is answered.
 */
void direct_suspect_queued(struct direct *direct, const struct death *death);

/* For a sandboxed program, at each tick: adds what has happened since the last. */
void direct_audit(struct direct *direct, struct audit *audit);

/* After a death: makes good what the process left half done, or wrote over. */
void direct_recover(struct direct *direct);

/*
 * Call both about once a second. The first gives the memory of large payloads back to the kernel,
 * once their page has lain idle for a tick. Doing it after each call would cost more than the call,
 * and freeing a gigabyte blocks.
 */
void direct_trim(struct direct *direct);
void direct_tick(struct direct *direct);

size_t direct_waiting(const struct direct *direct);
bool direct_has_callers(const struct direct *direct);

/* Whether one awaits a call, or since the last tick has used a page or counted a refusal. */
bool direct_callers_have_stirred(const struct direct *direct);

void direct_free(struct direct *direct);

#endif
