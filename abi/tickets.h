/*
 * Both ends of the ticket ring.
 *
 *     free --host publishes--> waiting --a node claims--> claimed --it marks--> finished
 *     finished --host collects--> free             any --host, once no node can touch it--> free
 *
 * A plain node claims by a CAS of P_RING_HEAD, which leaves no trace of who did. An extended node
 * claims by a CAS of the ticket's word in the task file, which names it, and then anyone may move
 * the head on. Either way the head has passed a ticket before its task starts.
 *
 * When a worker dies, a marked ticket's result is delivered, unless a plain worker has faulted. A
 * claimed one is `crashed`, or `interrupted` if another node is to blame. Others are requeued.
 */
#ifndef ABI_TICKETS_H
#define ABI_TICKETS_H

#include "abi/task_file.h"

#include <mesh/mailbox.h>

/* Where a slot's ring is. */
struct ticket_ring {
    mesh_mailbox control;   /* based at the slot's control block */
    struct task_file *file; /* NULL for a plain node */
};

struct ticket {
    uint32_t number, op, arg;
    uint64_t seed; /* 0 for a plain node */
};

/* A node's end. */

bool mesh_tickets_waiting(const struct ticket_ring *ring);
bool mesh_tickets_next_is_job(const struct ticket_ring *ring); /* only a guess, unless we claim */
bool mesh_tickets_claim(const struct ticket_ring *ring, uint32_t node, struct ticket *ticket);

/* Never true for a plain node. */
bool mesh_tickets_is_cancelled(const struct ticket_ring *ring, uint32_t number);

/* True if the caller must now wake the host. */
bool mesh_tickets_finish(const struct ticket_ring *ring, uint32_t number, uint32_t result);

/* The host's end. It believes this struct, and checks the shared words against it. */

struct ticket_host {
    struct ticket_ring ring;
    uint32_t oldest, tail; /* tickets that are out lie in [oldest, tail) */
    uint32_t head;         /* P_RING_HEAD, when it was last seen and made sense */
    struct ticket_cell {
        uint32_t op, arg;
        uint32_t old_mark; /* what the mark was when the ticket went out */
        bool out, finished;
    } cells[MESH_PROG_RING];
};

enum {
    TICKET_UNCLAIMED = -1,
    TICKET_SOME_NODE = -2, /* a plain one */
};

/* How many more can be published now. */
uint32_t mesh_tickets_room(const struct ticket_host *host);

/* Returns its number. Ring the doorbell afterwards. */
uint32_t mesh_tickets_publish(struct ticket_host *host, uint32_t op, uint32_t arg, uint64_t seed);

/* Tells its node that nobody wants the result. The ticket must still be finished. */
void mesh_tickets_cancel(const struct ticket_host *host, uint32_t number);

/* Asks the next node that finishes to wake the host. Poll afterwards, for those that just did. */
void mesh_tickets_ask_for_wake(const struct ticket_host *host);

/* Updates `head` and each cell's `finished`. False if the shared words cannot be true. */
bool mesh_tickets_poll(struct ticket_host *host, bool extended);

/* The node that claimed a ticket that is out, or one of the TICKET_ values. Poll first. */
int mesh_tickets_owner(const struct ticket_host *host, uint32_t number);

uint32_t mesh_tickets_result(const struct ticket_host *host, uint32_t number);

/* Frees the cell of a ticket that is finished, or whose node is dead. */
void mesh_tickets_release(struct ticket_host *host, uint32_t number);

/* Drops every ticket and rewrites the ring, keeping the numbering. Only while no node runs. */
void mesh_tickets_rebuild(struct ticket_host *host);

#endif
