/*
 * The transport that writes calls on task pages, where nodes take them without the supervisor. It
 * owns the lease. While both sides are busy, it makes no system call and allocates nothing.
 *
 * A call that is given up is withdrawn if it is still queued. If it runs, its page is not reused
 * until its node is done. The caller also makes up for others who stop half-way:
 *
 * - A node may pause before it wakes us, so we look at our pages at least every 250 ms.
 * - A node may pause while it is marked as searching, or after clearing a hint. So a call that is
 *   still queued after 1 ms, and at doubling intervals, hints again and wakes all nodes: a *nudge*.
 * - A killed supervisor wakes nobody, so we look at its socket at each of those times, and before a
 *   call that follows a quiet millisecond.
 *
 * Of a sandboxed program's pages it believes only what distrust.h allows, and it copies responses.
 */
#ifndef CLIENT_DIRECT_H
#define CLIENT_DIRECT_H

#include "abi/spin.h"
#include "client-sdk/transport.h"

#include <sched.h>

#define DIRECT_QUIET_NS NS_PER_MS /* less than any supervisor needs to die and come back */

struct direct {
    struct transport base;
    struct lease *lease; /* or NULL. Every call in flight is on one of its pages */
    uint64_t alive_at;   /* when the supervisor was last known to be there */
    uint64_t seeds;
    bool keeps_order; /* see PAGE_IS_ORDERED */
    uint32_t turns;
    bool copies_in_steps; /* see mesh_client_copy_in_steps */
    bool woke_a_node;     /* for the latest call */
    struct mesh_spin spin;
    uint32_t cpu;      /* ours, when we last had time to ask. It only decides who spins */
    uint32_t hold_off; /* before the first look at a lone call */

    struct leased_page *reserved_page;
    uint8_t *reserved; /* in that page */
    size_t reserved_len;

    void (*on_disconnect)(void *owner); /* as when the program has moved or gone */
    void *owner;
};

extern const struct transport_ops mesh_direct_ops;

/* Gets a lease, which it must not have yet. `link` is as for mesh_lease_open. */
mesh_status mesh_direct_connect(struct direct *direct, struct link *link, uint64_t deadline);

static inline bool direct_has_been_quiet(const struct direct *direct)
{
    return direct->base.calls->now - direct->alive_at >= DIRECT_QUIET_NS;
}

/* Before each call. After a quiet time it starts a node waking, while we look at the socket. */
static inline void direct_rouse(struct direct *direct)
{
    direct->woke_a_node = direct->lease && direct_has_been_quiet(direct) &&
                          !direct->spin.shares_cpu &&
                          mesh_doorbell_ring(&direct->lease->bells->bell);
}

/* Gives the lease up if it is of no more use. Its calls then end or move. */
void mesh_direct_test_lease(struct direct *direct);

/* The same, if there is a lease and a reason to doubt it. */
static inline void direct_check_lease(struct direct *direct)
{
    if (direct->lease && (lease_gate(direct->lease) != GATE_OPEN || direct_has_been_quiet(direct)))
        mesh_direct_test_lease(direct);
}

/* Waits until a call could start without waiting for a page. */
mesh_status mesh_direct_await_page(struct direct *direct, uint64_t deadline);

/* Room in a page for the next call's request, or NULL. A deadline of 0 asks for no more pages. */
uint8_t *mesh_direct_reserve(struct direct *direct, size_t len, uint64_t deadline);

/* Its first line then arrives while the call is made ready. */
static inline void direct_prefetch_reserved(const struct direct *direct)
{
    if (direct->reserved_page)
        prefetch_to_write(direct->reserved_page->page);
}

static inline void direct_unreserve(struct direct *direct)
{
    if (direct->reserved_page)
        mesh_lease_put(direct->reserved_page);
    direct->reserved_page = NULL;
}

/* Whether a call is on a page that no node has taken. The second then also takes it back. */
bool mesh_direct_is_queued(const struct direct *direct, const struct call *call);
bool mesh_direct_withdraw(const struct direct *direct, const struct call *call);

/* Whether `wanted`, or any call if that is NULL, has ended or its stream has gone on. */
bool mesh_direct_has_ended(const struct direct *direct, const struct call *wanted);

/* direct_wait.c: waiting for that. The first is true if it has come. */
bool mesh_direct_spin(struct direct *direct, const struct call *wanted);
void mesh_direct_sleep(struct direct *direct, const struct call *wanted, uint64_t until);

/* Returns the call if it is still in flight, and has pieces now. */
struct call *mesh_direct_collect(struct direct *direct, const struct call *wanted);

static inline void direct_note_cpu(struct direct *direct)
{
    direct->cpu = (uint32_t)sched_getcpu();
}

/* The length of a wait decides whether the next one spins, and how soon a call nudges. */
static inline void direct_note_wait(struct direct *direct, uint64_t ns)
{
    direct->spin.slept_ns = ns;
    direct_note_cpu(direct);
}

#endif
