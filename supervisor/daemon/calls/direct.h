/*
 * The supervisor's part in calls that do not pass through it: it leases task pages, opens and shuts
 * their gate, and gives the verdict when a node cannot.
 */
#ifndef CALLS_DIRECT_H
#define CALLS_DIRECT_H

#include "abi/pages.h"
#include "daemon/calls/death.h"
#include "daemon/calls/watchdog.h"

/* Our own notes on a page. */
struct page_record {
    uint64_t holder; /* a connection's number, or 0 */
    bool is_bell;    /* the first of its lease, on which the holder sleeps */
    bool draining;   /* its holder has gone, and a node still runs its call */

    uint32_t call, tries; /* the tries that this call has used */
    uint64_t timed_state; /* the state word that `timer` is for */
    struct task_timer timer;

    uint32_t seen_use; /* at the last tick */
    bool is_trimmed;   /* since `use` last changed */
};

struct direct {
    struct task_file *file;
    enum gate gate;
    struct page_record *records;
    uint32_t count; /* pages that were ever leased, which are the lowest ones */
    uint32_t most_nodes;
};

/* Fills `pages`, and returns how many there were to be had. */
size_t direct_lease(struct direct *direct, uint64_t holder, bool first, uint32_t *pages,
                    size_t wanted);

/* Queued calls are dropped. A page whose call is running is free once that ends. */
void direct_release(struct direct *direct, uint64_t holder);

/* A gate that refuses also answers what is queued. GATE_MOVED is final. */
void direct_set_gate(struct direct *direct, enum gate gate);

bool direct_find_culprit(const struct direct *direct, const struct death *death,
                         struct culprit *culprit);

/* Answers or retries the calls that a dead process held, and makes good what it left half done. */
void direct_bury(struct direct *direct, const struct death *death);

/* Times running calls, as watchdog.h describes. True if there are any. */
bool direct_time_tasks(struct direct *direct, const struct watchdog_round *round);

/* Call it about once a second. */
void direct_tick(struct direct *direct);

size_t direct_waiting(const struct direct *direct);
uint64_t direct_done(const struct direct *direct);

void direct_free(struct direct *direct);

#endif
