/*
 * The task pages that the supervisor has leased to a client. A lease owns its connection, and its
 * mappings of the user's page file and of the bell file, which holds only the doorbell and hints.
 *
 * It lasts as long as any page is out, even once it is retired, since closing the connection would
 * give that page to someone else. The connection carries no calls, so no call can break it.
 *
 * Payloads over 1 KiB lie in a page's *area*, a sparse part of the file, mapped on first use.
 *
 * A sandboxed program's pages each have a note (abi/notes.h), and private room for a response.
 */
#ifndef CLIENT_LEASE_H
#define CLIENT_LEASE_H

#include "abi/areas.h"
#include "abi/notes.h"
#include "client-sdk/fork.h"
#include "client-sdk/route.h"

#include <mesh/client.h>

enum {
    /* Beside the submitted calls: one that blocks, and a reply or a reservation that is held. */
    LEASE_MAX_PAGES = MESH_CLIENT_MAX_CALLS + 2,
    LEASE_LARGE_PAYLOAD = 256 * 1024
};

struct leased_page {
    struct lease *lease;
    struct page *page;
    uint32_t index;
    uint8_t *area, *ring;
    uint64_t large_at; /* when it last carried a large payload; 0 once that memory is given back */

    struct page_note *note; /* NULL unless the program is sandboxed */
    uint8_t *copy;
    size_t copy_room;
};

struct lease {
    struct fork_hook fork_hook;
    struct route *route;
    struct link link; /* its `error` explains any failure of these functions */
    int fd;
    struct page_file *file;
    struct bell_file *bells;
    struct note_file *notes; /* or NULL */
    struct task_limits limits;
    uint64_t seed;
    bool same_clock;
    bool retired;          /* it gets no more calls */
    bool inherited;        /* through fork, so its pages are the parent's */
    uint64_t late_request; /* the id of a request for pages that timed out unanswered, or 0 */

    struct leased_page pages[LEASE_MAX_PAGES], *spare[LEASE_MAX_PAGES];
    size_t page_count, spare_count;
};

/*
 * Leases a first page. It takes `link` over if that is open, and otherwise connects. After a
 * failure, which link->error explains, there is no lease.
 */
mesh_status mesh_lease_open(struct lease **out, struct route *route, struct link *link,
                            uint64_t deadline);

/* Frees it, once all its pages are back. */
void mesh_lease_retire(struct lease *lease);

/* If no page is spare, it asks for more, unless `deadline` is 0. */
mesh_status mesh_lease_take(struct lease *lease, uint64_t now, uint64_t deadline,
                            struct leased_page **page);
void mesh_lease_put(struct leased_page *leased);

/* These fail with errno. */
bool mesh_lease_map_area(struct leased_page *leased);
bool mesh_lease_map_ring(struct leased_page *leased);

static inline uint8_t *lease_request_room(struct leased_page *leased, size_t len)
{
    if (len <= PAGE_SMALL_BYTES)
        return leased->page->request;
    return mesh_lease_map_area(leased) ? leased->area : NULL;
}

/* A private copy of a response, which lasts until the page is put back. NULL without memory. */
const uint8_t *mesh_lease_copy_response(struct leased_page *leased, const uint8_t *bytes,
                                        size_t len);

/* So that writing the next request will not wait for the node that read the page's last. */
static inline void lease_prefetch_spare(const struct lease *lease)
{
    if (lease->spare_count > 0)
        prefetch_to_write(lease->spare[lease->spare_count - 1]->page->request);
}

static inline uint32_t lease_gate(const struct lease *lease)
{
    return LOAD_ORDERED(lease->notes ? &lease->notes->gate : &lease->file->gate);
}

/* A large payload's memory is given back a second after its call has ended. */
static inline void lease_note_request(struct leased_page *leased, size_t len)
{
    if (len > LEASE_LARGE_PAYLOAD)
        leased->large_at = CLOCK_NEVER;
}

static inline void lease_note_response(struct leased_page *leased, size_t len)
{
    if (len > LEASE_LARGE_PAYLOAD || leased->large_at == CLOCK_NEVER)
        leased->large_at = clock_now();
}

#endif
