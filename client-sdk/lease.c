#include "client-sdk/lease.h"

#include "abi/out_of_line.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum {
    MOST_PAGES_AT_ONCE = 32
};

static mesh_status fail(struct link *link, mesh_status status, const char *message)
{
    snprintf(link->error, sizeof link->error, "%s", message);
    return status;
}

static void free_lease(struct lease *lease)
{
    struct page_area area = mesh_page_area(&lease->limits, 0);

    mesh_fork_lock();
    mesh_link_close(&lease->link);
    mesh_fork_close(&lease->fd);
    mesh_fork_unlock();
    mesh_fork_unwatch(&lease->fork_hook);
    for (size_t i = 0; i < lease->page_count; i++) {
        if (lease->pages[i].area)
            munmap(lease->pages[i].area, area_bytes(area));
        if (lease->pages[i].ring)
            munmap(lease->pages[i].ring, STREAM_RING_BYTES);
        free(lease->pages[i].copy);
    }
    if (lease->notes)
        munmap(lease->notes, sizeof *lease->notes);
    if (lease->file)
        munmap(lease->file, sizeof *lease->file);
    if (lease->bells)
        munmap(lease->bells, sizeof *lease->bells);
    free(lease);
}

/* Its size is sealed, so no access that passes this can be a SIGBUS later. */
static void *map_start(int fd, size_t bytes, uint64_t least_size)
{
    struct stat status;

    return fstat(fd, &status) == 0 && (uint64_t)status.st_size >= least_size
               ? mesh_area_map(fd, 0, bytes)
               : NULL;
}

static bool map_files(struct lease *lease, const Meshpb__Lease *grant)
{
    struct frame_files *passed = &lease->link.passed;

    if (passed->count != (grant->has_notes ? 3 : 2))
        return false;
    lease->limits = (struct task_limits){.request_bytes = grant->request_bytes,
                                         .response_bytes = grant->response_bytes};
    lease->seed = grant->seed;
    lease->bells = map_start(passed->fds[1], sizeof *lease->bells, sizeof *lease->bells);
    close(passed->fds[1]);
    if (grant->has_notes) {
        lease->notes = map_start(passed->fds[2], sizeof *lease->notes, sizeof *lease->notes);
        close(passed->fds[2]);
    }
    lease->fd = passed->fds[0];
    passed->count = 0;
    lease->file = map_start(lease->fd, sizeof *lease->file, page_file_bytes(&lease->limits));
    return lease->file && lease->bells && (lease->notes || !grant->has_notes);
}

static void add_pages(struct lease *lease, const Meshpb__Lease *grant)
{
    for (size_t i = 0; i < grant->n_pages && lease->page_count < LEASE_MAX_PAGES; i++) {
        struct leased_page *leased = &lease->pages[lease->page_count++];
        uint32_t index = grant->pages[i] % TASK_FILE_PAGES;

        *leased = (struct leased_page){.lease = lease,
                                       .page = &lease->file->pages[index],
                                       .index = index,
                                       .note = lease->notes ? &lease->notes->notes[index] : NULL};
        STORE_RELAXED(&leased->page->bell_page, lease->pages[0].index);
        /* At the bottom of the stack, so that we use pages in the order that nodes search them. */
        memmove(lease->spare + 1, lease->spare,
                lease->spare_count++ * sizeof(struct leased_page *));
        lease->spare[0] = leased;
    }
}

/*
 * Pages that came too late for their call are ours all the same, and the link's next request would
 * pass over them.
 */
static mesh_status catch_up(struct lease *lease, uint64_t deadline)
{
    struct link *link = &lease->link;

    while (lease->late_request != 0 && mesh_link_receive(link, deadline) == MESHPB__STATUS__OK) {
        if (link->reply->id != lease->late_request)
            continue;
        lease->late_request = 0;
        if (link->reply->lease)
            add_pages(lease, link->reply->lease);
    }
    if (lease->late_request == 0)
        return MESH_CALL_OK;
    return link->broken ? MESH_CALL_DISCONNECTED : MESH_CALL_TIMED_OUT;
}

/* The number of pages doubles, so that a client with one call at a time holds only one. */
static mesh_status lease_more(struct lease *lease, uint64_t deadline)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    size_t room = LEASE_MAX_PAGES - lease->page_count;
    size_t wanted =
        lease->page_count == 0 ? 1 : clock_earlier(lease->page_count, MOST_PAGES_AT_ONCE);
    uint64_t asked_at = clock_now();

    if (lease->late_request != 0)
        return catch_up(lease, deadline);
    if (room == 0)
        return fail(&lease->link, MESH_CALL_BUSY,
                    "all of this client's task pages are in use, or hold calls that it gave up");
    request.command = MESHPB__COMMAND__LEASE;
    request.name = lease->route->program;
    request.length = wanted < room ? wanted : room;
    Meshpb__Status status = mesh_link_ask(&lease->link, &request, NULL, 0, deadline);
    if (status == MESHPB__STATUS__TIMED_OUT)
        lease->late_request = request.id;
    if (status != MESHPB__STATUS__OK)
        return (mesh_status)status;

    const Meshpb__Reply *reply = lease->link.reply;
    route_learn(lease->route, reply->route);
    if (reply->status != MESHPB__STATUS__OK)
        return fail(&lease->link, (mesh_status)reply->status, reply->message);
    if (!reply->lease || reply->lease->n_pages == 0 ||
        (!lease->file && !map_files(lease, reply->lease)))
        return fail(&lease->link, MESH_CALL_FAILED,
                    "cannot map the program's task pages: out of descriptors or address space");
    /* Clocks differ across time namespaces, and then our deadlines would mean nothing to a node. */
    lease->same_clock = asked_at <= reply->lease->clock_ns && reply->lease->clock_ns <= clock_now();
    add_pages(lease, reply->lease);
    return MESH_CALL_OK;
}

static void in_child(void *owner)
{
    struct lease *lease = owner;

    lease->inherited = true;
    mesh_fork_close(&lease->link.fd);
    mesh_fork_close(&lease->fd);
}

mesh_status mesh_lease_open(struct lease **out, struct route *route, struct link *link,
                            uint64_t deadline)
{
    struct lease *lease = calloc(1, sizeof *lease);
    mesh_status status = MESH_CALL_OK;

    if (!lease)
        return fail(link, MESH_CALL_FAILED, "out of memory");
    lease->route = route;
    lease->fd = lease->link.fd = -1;
    mesh_fork_watch(&lease->fork_hook, in_child, lease);
    mesh_fork_lock();
    lease->link = *link;
    *link = LINK_CLOSED;
    mesh_fork_unlock();
    if (lease->link.fd < 0)
        status = (mesh_status)route_connect(route, &lease->link, deadline);
    if (status == MESH_CALL_OK && (status = lease_more(lease, deadline)) == MESH_CALL_OK) {
        route_set_leased(route, true);
        *out = lease;
    } else {
        fail(link, status, lease->link.error);
        free_lease(lease);
    }
    return status;
}

static inline struct leased_page *take_spare(struct lease *lease)
{
    for (size_t i = lease->spare_count; i-- > 0;) {
        struct leased_page *leased = lease->spare[i];

        if (leased->note ? mesh_note_take(leased->note, leased->page)
                         : mesh_page_take(leased->page)) {
            lease->spare[i] = lease->spare[--lease->spare_count];
            return leased;
        }
    }
    return NULL;
}

static bool is_borrowed(const struct leased_page *leased)
{
    return leased->note ? note_is_borrowed(leased->note) : mesh_page_is_borrowed(leased->page);
}

/* Pages that the supervisor is only trimming are no reason to refuse a call. */
static struct leased_page *await_borrowed(struct lease *lease, uint64_t deadline)
{
    for (;;) {
        bool borrowed = false;

        for (size_t i = 0; i < lease->spare_count; i++)
            borrowed |= is_borrowed(lease->spare[i]);
        struct leased_page *leased = take_spare(lease);
        if (leased || !borrowed || clock_now() >= deadline || !mesh_link_alive(&lease->link))
            return leased;
        clock_sleep(NS_PER_MS);
    }
}

/* The supervisor trims idle pages, but one that goes on carrying small calls is never idle. */
OUT_OF_LINE static void give_back_stale_memory(struct leased_page *leased, uint64_t now)
{
    /* A time of CLOCK_NEVER is left by a large call that failed, or was given up. */
    if (leased->large_at != CLOCK_NEVER && now < leased->large_at + NS_PER_S)
        return;
    struct page_area area = mesh_page_area(&leased->lease->limits, leased->index);
    mesh_area_punch(leased->lease->fd, area.off, area.off + area_bytes(area));
    STORE_RELAXED(&leased->page->warm, 0);
    leased->large_at = 0;
}

OUT_OF_LINE static mesh_status get_more(struct lease *lease, uint64_t deadline,
                                        struct leased_page **page)
{
    if (deadline == 0)
        return MESH_CALL_BUSY;
    do {
        mesh_status status = lease_more(lease, deadline);

        if (status == MESH_CALL_BUSY && (*page = await_borrowed(lease, deadline)))
            break;
        if (status != MESH_CALL_OK)
            return status;
    } while (!(*page = take_spare(lease)));
    return MESH_CALL_OK;
}

mesh_status mesh_lease_take(struct lease *lease, uint64_t now, uint64_t deadline,
                            struct leased_page **page)
{
    mesh_status status =
        (*page = take_spare(lease)) ? MESH_CALL_OK : get_more(lease, deadline, page);

    if (status == MESH_CALL_OK && (*page)->large_at != 0)
        give_back_stale_memory(*page, now);
    return status;
}

bool mesh_lease_map_area(struct leased_page *leased)
{
    const struct lease *lease = leased->lease;

    if (leased->area)
        return true;
    struct page_area area = mesh_page_area(&lease->limits, leased->index);
    leased->area = mesh_area_map(lease->fd, area.off, area_bytes(area));
    return leased->area != NULL;
}

bool mesh_lease_map_ring(struct leased_page *leased)
{
    const struct lease *lease = leased->lease;

    if (!leased->ring)
        leased->ring = mesh_area_map(lease->fd, page_ring_off(&lease->limits, leased->index),
                                     STREAM_RING_BYTES);
    return leased->ring != NULL;
}

static void drop_copy(struct leased_page *leased)
{
    free(leased->copy);
    leased->copy = NULL;
    leased->copy_room = 0;
}

const uint8_t *mesh_lease_copy_response(struct leased_page *leased, const uint8_t *bytes,
                                        size_t len)
{
    if (!leased->copy || len > leased->copy_room) {
        size_t room = len > PAGE_SMALL_BYTES ? len : PAGE_SMALL_BYTES;

        drop_copy(leased);
        if (!(leased->copy = malloc(room)))
            return NULL;
        leased->copy_room = room;
    }
    return memcpy(leased->copy, bytes, len);
}

static void free_if_finished(struct lease *lease)
{
    if (lease->retired && lease->spare_count == lease->page_count)
        free_lease(lease);
}

void mesh_lease_put(struct leased_page *leased)
{
    struct lease *lease = leased->lease;

    if (!lease->inherited)
        mesh_page_put(leased->page);
    if (!lease->inherited && leased->note)
        mesh_note_put(leased->note);
    if (leased->copy_room > LEASE_LARGE_PAYLOAD)
        drop_copy(leased);
    lease->spare[lease->spare_count++] = leased;
    free_if_finished(lease);
}

void mesh_lease_retire(struct lease *lease)
{
    route_set_leased(lease->route, false);
    lease->retired = true;
    free_if_finished(lease);
}
