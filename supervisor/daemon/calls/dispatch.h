/*
 * One program's calls: from its queues, over the ticket ring, to their verdicts.
 *
 * A call's `answer` may free it, and must not call back into the dispatcher.
 */
#ifndef CALLS_DISPATCH_H
#define CALLS_DISPATCH_H

#include "abi/tickets.h"
#include "daemon/calls/death.h"
#include "daemon/calls/watchdog.h"
#include "daemon/mailbox/slot.h"

enum {
    DISPATCH_MAX_CALLS = 4096,
    DISPATCH_MAX_BYTES = 64 * 1024 * 1024,
};

TAILQ_HEAD(call_queue, call);

struct dispatch {
    struct slot *slot;
    struct ticket_host tickets;
    struct flight {
        struct call *call; /* NULL once it is abandoned */
        enum call_kind kind;
        struct task_timer timer;
    } flights[MESH_PROG_RING];

    /* Apart, so that tasks can pass requests that wait for the window, and items for job_base. */
    struct call_queue tasks, requests, jobs;
    size_t queued, queued_bytes;
    uint64_t most_waiting; /* unclaimed tickets, or 0 for as many as the ring holds */
    bool window_busy;
    uint64_t request_seq;
    uint32_t jobs_out, job_high; /* items on the ring, and the high half that they share */

    bool extended; /* whether the nodes that run now use the task file */
    bool damaged;  /* the ring cannot be believed until it is rebuilt */
    uint32_t nudge_head;
    uint64_t nudge_at, nudge_gap;
    uint64_t seeds;
    uint64_t done, answered; /* tickets that finished, and how many of them were callers' */
};

void dispatch_init(struct dispatch *dispatch, struct slot *slot, struct task_file *file,
                   uint64_t seed);

/* Whether a caller's call of this size may join the queue. */
bool dispatch_has_room(const struct dispatch *dispatch, size_t len);

void dispatch_submit(struct dispatch *dispatch, struct call *call);

/* The call gets no answer. True if it may run, or have run, all the same. */
bool dispatch_abandon(struct dispatch *dispatch, struct call *call);

/* Moves queued calls to the ring; only OP_INIT unless `serving`. Returns how many. */
size_t dispatch_publish(struct dispatch *dispatch, bool serving);

/* Reads the ring, and sets `damaged` if it must. Check for faults between this and collecting. */
void dispatch_survey(struct dispatch *dispatch);

/* Answers the tickets that the survey found finished. Returns how many. */
size_t dispatch_collect(struct dispatch *dispatch);

/* Finds the ticket that a process died on, preferring a caller's. */
bool dispatch_find_culprit(const struct dispatch *dispatch, const struct death *death,
                           struct culprit *culprit);

/* Answers the tickets that a dead process held, or queues their calls again. */
void dispatch_bury(struct dispatch *dispatch, const struct death *death);

/* Times claimed tickets, as watchdog.h describes. OP_INIT falls under ready_ms instead. */
void dispatch_time_tasks(struct dispatch *dispatch, const struct watchdog_round *round);

/* Wakes every node if a ticket has waited long for one. Returns when to call it again. */
uint64_t dispatch_nudge(struct dispatch *dispatch, uint64_t now);

/*
 * While no node runs: returns unclaimed tickets to the front of the queue, and rebuilds the ring.
 */
void dispatch_take_back(struct dispatch *dispatch, uint64_t done_elsewhere);

/* Answers NOT_RUNNING to what is queued: everything, or all but callers' calls. */
void dispatch_refuse(struct dispatch *dispatch, bool ours_only, const char *message);

/* After an upgrade: answers MOVED to queued calls that the new image cannot take. */
void dispatch_send_back_misfits(struct dispatch *dispatch);

/* 0 for a program that takes no job items. */
uint64_t dispatch_largest_item(const struct manifest *manifest);

bool dispatch_has_tickets_out(const struct dispatch *dispatch);

/* Calls that no node has started. */
size_t dispatch_waiting(const struct dispatch *dispatch);

#endif
