/*
 * One program's calls: from its queues, over the ticket ring, to their verdicts.
 *
 * A call's `answer` may free it, and must not call back into the dispatcher.
 */
#ifndef CALLS_DISPATCH_H
#define CALLS_DISPATCH_H

#include "abi/tickets.h"
#include "daemon/calls/death.h"
#include "daemon/mailbox/slot.h"

enum {
    DISPATCH_MAX_CALLS = 4096,
    DISPATCH_MAX_BYTES = 64 * 1024 * 1024,
};

TAILQ_HEAD(call_queue, call);

struct dispatch {
    struct slot *slot;
    struct ticket_host tickets;
    struct mesh_doorbell *bell;
    struct flight {
        struct call *call; /* NULL once it is abandoned */
        enum call_kind kind;
        struct task_timer timer;

        /* What its task's end may need to know, when the call is gone. */
        uint32_t limit_ms, len;
        uint64_t seed, published;
        struct caller caller;
        bool result_only;
        uint8_t *kept_body;
    } flights[MESH_PROG_RING];

    /* Apart, so that tasks can pass requests that wait for the window, and items for job_base. */
    struct call_queue tasks, requests, yielding, jobs;
    size_t queued, queued_bytes;
    uint64_t most_waiting; /* unclaimed tickets, or 0 for as many as the ring holds */
    uint32_t nodes;
    bool window_busy;
    uint64_t request_seq;
    uint32_t jobs_out, job_high; /* items on the ring, and the high half that they share */
    struct {
        uint64_t period;
        uint32_t done, done_before; /* in that period, and the one before it */
    } job_pace;

    bool extended; /* whether the nodes that run now use the task file */
    bool damaged;  /* the ring cannot be believed until it is rebuilt */
    uint32_t nudge_head;
    uint64_t nudge_at, nudge_gap;
    uint64_t seeds;
    uint64_t done, answered; /* tickets that finished, and how many of them were callers' */

    /* Since dispatch_audit, and at it. */
    uint64_t answerers[TASK_FILE_NODES / 64];
    uint32_t audited_head;
    bool had_unclaimed;
};

void dispatch_init(struct dispatch *dispatch, struct slot *slot, uint64_t seed);

/* Before any node runs, and again for an image that has other files. */
void dispatch_use_files(struct dispatch *dispatch, struct task_file *file, struct bell_file *bells);

static inline void dispatch_expect_sdk(struct dispatch *dispatch, bool extended)
{
    dispatch->extended = extended;
}

static inline void dispatch_limit_backlog(struct dispatch *dispatch, uint64_t most_waiting)
{
    dispatch->most_waiting = most_waiting;
}

static inline void dispatch_note_damage(struct dispatch *dispatch)
{
    dispatch->damaged = true;
}

/* Whether a caller's call of this size may join the queue. */
bool dispatch_has_room(const struct dispatch *dispatch, size_t len);

void dispatch_submit(struct dispatch *dispatch, struct call *call);

/* The call gets no answer, and its task is told. True if it may run, or have run, all the same. */
bool dispatch_abandon(struct dispatch *dispatch, struct call *call);

/* Moves queued calls to the ring; only OP_INIT unless `serving`. Returns how many. */
size_t dispatch_publish(struct dispatch *dispatch, bool serving, uint32_t nodes, uint64_t now);

/* Reads the ring, and sets `damaged` if it must. Check for faults between this and collecting. */
void dispatch_poll(struct dispatch *dispatch);

/* Answers the tickets that the poll found finished. Returns how many. */
size_t dispatch_collect(struct dispatch *dispatch);

/* For running.h. */
void dispatch_list_running(struct dispatch *dispatch, struct running_calls *running);
void dispatch_settle(struct dispatch *dispatch, const struct running_call *running,
                     const struct fate *fate);
void dispatch_expire(struct dispatch *dispatch, const struct running_call *running);
void dispatch_audit(struct dispatch *dispatch, struct audit *audit);

/* Wakes every node if a ticket has waited long for one. Returns when to call it again. */
uint64_t dispatch_nudge(struct dispatch *dispatch, uint64_t now);

/*
 * While no node runs: returns unclaimed tickets to the front of the queue, and rebuilds the ring.
 */
void dispatch_take_back(struct dispatch *dispatch, uint64_t done_elsewhere);

/* Answers all that is queued. */
void dispatch_refuse(struct dispatch *dispatch, struct verdict verdict);

/* The same for init and a policy's tasks alone. */
void dispatch_drop_ours(struct dispatch *dispatch);

/* After an upgrade: answers MOVED to queued calls that the new image cannot take. */
void dispatch_send_back_misfits(struct dispatch *dispatch);

/* 0 for a program that takes no job items. */
uint64_t dispatch_largest_item(const struct manifest *manifest);

bool dispatch_has_tickets_out(const struct dispatch *dispatch);

/* Of the calls on the ring; 0 if none has one. */
uint32_t dispatch_shortest_limit(const struct dispatch *dispatch);

/* Calls that no node has started. */
size_t dispatch_waiting(const struct dispatch *dispatch);

#endif
