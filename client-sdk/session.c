#include "client-sdk/internal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum {
    MOST_PAGES_AT_ONCE = 32
};

static mesh_status fail(mesh_client *client, mesh_status status, const char *message)
{
    snprintf(client->link.error, sizeof client->link.error, "%s", message);
    return status;
}

static void free_session(struct session *session)
{
    struct page_area area = mesh_page_area(&session->limits, 0);

    mesh_fork_lock();
    LIST_REMOVE(session, link_in_client);
    mesh_link_close(&session->link);
    if (session->fd >= 0)
        close(session->fd);
    mesh_fork_unlock();
    for (size_t i = 0; i < session->page_count; i++)
        if (session->pages[i].area)
            munmap(session->pages[i].area, area_bytes(area));
    if (session->file)
        munmap(session->file, sizeof *session->file);
    if (session->bells)
        munmap(session->bells, sizeof *session->bells);
    free(session);
}

/* Its size is sealed, so no access that passes this can be a SIGBUS later. */
static void *map_start(int fd, size_t bytes, uint64_t least_size)
{
    struct stat status;

    return fstat(fd, &status) == 0 && (uint64_t)status.st_size >= least_size
               ? mesh_area_map(fd, 0, bytes)
               : NULL;
}

static bool map_files(struct session *session, const Meshpb__Lease *lease)
{
    struct frame_files *passed = &session->link.passed;

    if (passed->count != 2)
        return false;
    session->limits = (struct task_limits){.request_bytes = lease->request_bytes,
                                           .response_bytes = lease->response_bytes};
    session->seeds = lease->seed;
    session->bells = map_start(passed->fds[1], sizeof *session->bells, sizeof *session->bells);
    close(passed->fds[1]);
    session->fd = passed->fds[0];
    passed->count = 0;
    session->file = map_start(session->fd, sizeof *session->file,
                              mesh_page_area(&session->limits, TASK_FILE_PAGES).off);
    return session->file && session->bells;
}

static void add_pages(struct session *session, const Meshpb__Lease *lease)
{
    for (size_t i = 0; i < lease->n_pages && session->page_count < CLIENT_SLOTS; i++) {
        struct leased_page *leased = &session->pages[session->page_count++];
        uint32_t index = lease->pages[i] % TASK_FILE_PAGES;

        *leased = (struct leased_page){session, &session->file->pages[index], index, NULL, 0};
        STORE_RELAXED(&leased->page->bell_page, session->pages[0].index);
        /* Under those that we have, and in order, so that nodes go round them as we do. */
        memmove(session->spare + 1, session->spare,
                session->spare_count++ * sizeof(struct leased_page *));
        session->spare[0] = leased;
    }
}

/*
 * Pages that came too late for their call are ours all the same, and the link's next request would
 * pass over them. False if they have still not come.
 */
static bool catch_up(struct session *session, uint64_t deadline)
{
    struct link *link = &session->link;

    while (session->late_lease != 0 && mesh_link_receive(link, deadline) == MESHPB__STATUS__OK) {
        if (link->reply->id != session->late_lease)
            continue;
        session->late_lease = 0;
        if (link->reply->lease)
            add_pages(session, link->reply->lease);
    }
    return session->late_lease == 0;
}

/* Leases double, so that a client with one call at a time holds one page. */
static mesh_status lease_more(mesh_client *client, struct session *session, uint64_t deadline)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    size_t room = CLIENT_SLOTS - session->page_count;
    size_t wanted =
        session->page_count == 0 ? 1 : clock_earlier(session->page_count, MOST_PAGES_AT_ONCE);
    uint64_t asked_at = clock_now();

    if (session->late_lease != 0)
        return catch_up(session, deadline)
                   ? MESH_CALL_OK
                   : fail(client,
                          session->link.broken ? MESH_CALL_DISCONNECTED : MESH_CALL_TIMED_OUT,
                          session->link.error);
    if (room == 0)
        return fail(client, MESH_CALL_BUSY,
                    "all of this client's task pages are in use, or hold calls that it gave up");
    request.command = MESHPB__COMMAND__LEASE;
    request.name = client->program;
    request.length = wanted < room ? wanted : room;
    Meshpb__Status status = mesh_link_ask(&session->link, &request, NULL, 0, deadline);
    if (status == MESHPB__STATUS__TIMED_OUT)
        session->late_lease = request.id;
    if (status != MESHPB__STATUS__OK)
        return fail(client, (mesh_status)status, session->link.error);

    const Meshpb__Reply *reply = session->link.reply;
    mesh_relay_learn(client, reply->route);
    if (reply->status != MESHPB__STATUS__OK)
        return fail(client, (mesh_status)reply->status, reply->message);
    if (!reply->lease || reply->lease->n_pages == 0 ||
        (!session->file && !map_files(session, reply->lease)))
        return fail(client, MESH_CALL_FAILED,
                    "cannot map the program's task pages: out of descriptors or address space");
    session->alive_at = client->now = clock_now();
    /* They differ across time namespaces, and then our deadlines would mean nothing to a node. */
    session->same_clock =
        asked_at <= reply->lease->clock_ns && reply->lease->clock_ns <= client->now;
    add_pages(session, reply->lease);
    return MESH_CALL_OK;
}

/* A session's link carries no calls, so that no call can ever cost it its lease. */
mesh_status mesh_session_open(mesh_client *client, uint64_t deadline)
{
    struct session *session = calloc(1, sizeof *session);
    /* The supervisor cannot pass the files behind a reply that it has not finished sending. */
    bool link_is_idle = TAILQ_EMPTY(&client->relayed) && !client->has_cancelled;
    mesh_status status = MESH_CALL_OK;

    if (!session)
        return fail(client, MESH_CALL_FAILED, "out of memory");
    session->fd = -1;
    if (link_is_idle)
        mesh_poller_forget_link(&client->poller);
    mesh_fork_lock();
    session->link = link_is_idle ? client->link : LINK_CLOSED;
    if (link_is_idle)
        client->link = LINK_CLOSED;
    LIST_INSERT_HEAD(&client->sessions, session, link_in_client);
    mesh_fork_unlock();

    if (!link_is_idle &&
        (status = (mesh_status)mesh_link_open(&session->link, client->socket, deadline)))
        fail(client, status, session->link.error);
    if (status == MESH_CALL_OK && (status = lease_more(client, session, deadline)) == MESH_CALL_OK)
        client->session = session;
    else
        free_session(session);
    return status;
}

static struct leased_page *take_spare(struct session *session)
{
    for (size_t i = session->spare_count; i-- > 0;) {
        struct leased_page *leased = session->spare[i];

        if (mesh_page_take(leased->page)) {
            session->spare[i] = session->spare[--session->spare_count];
            return leased;
        }
    }
    return NULL;
}

/* Pages that the supervisor is only trimming are no reason to refuse a call. */
static struct leased_page *await_borrowed(struct session *session, uint64_t deadline)
{
    for (;;) {
        bool borrowed = false;

        for (size_t i = 0; i < session->spare_count; i++)
            borrowed |= mesh_page_is_borrowed(session->spare[i]->page);
        struct leased_page *leased = take_spare(session);
        if (leased || !borrowed || clock_now() >= deadline || !mesh_link_alive(&session->link))
            return leased;
        clock_sleep(NS_PER_MS);
    }
}

/* The supervisor does this for pages that lie idle, but small calls may never let one. */
static void give_back_stale_memory(struct leased_page *leased, uint64_t now)
{
    /* A time of CLOCK_NEVER is left by a large call that failed, or was given up. */
    if (leased->large_at == 0 ||
        (leased->large_at != CLOCK_NEVER && now < leased->large_at + NS_PER_S))
        return;
    struct page_area area = mesh_page_area(&leased->session->limits, leased->index);
    mesh_area_punch(leased->session->fd, area.off, area.off + area_bytes(area));
    STORE_RELAXED(&leased->page->warm, 0);
    leased->large_at = 0;
}

struct leased_page *mesh_session_take_spare(mesh_client *client)
{
    struct leased_page *leased = take_spare(client->session);

    if (leased)
        give_back_stale_memory(leased, client->now);
    return leased;
}

mesh_status mesh_session_take(mesh_client *client, uint64_t deadline, struct leased_page **page)
{
    while (!(*page = take_spare(client->session))) {
        mesh_status status = lease_more(client, client->session, deadline);

        if (status == MESH_CALL_BUSY && (*page = await_borrowed(client->session, deadline)))
            break;
        if (status != MESH_CALL_OK)
            return status;
    }
    give_back_stale_memory(*page, client->now);
    return MESH_CALL_OK;
}

bool mesh_session_map_area(struct leased_page *leased)
{
    const struct session *session = leased->session;

    if (leased->area)
        return true;
    struct page_area area = mesh_page_area(&session->limits, leased->index);
    leased->area = mesh_area_map(session->fd, area.off, area_bytes(area));
    return leased->area != NULL;
}

uint8_t *mesh_session_request_room(struct leased_page *leased, size_t len)
{
    if (len <= PAGE_SMALL_BYTES)
        return leased->page->request;
    return mesh_session_map_area(leased) ? leased->area : NULL;
}

static void free_if_finished(struct session *session)
{
    if (session->retired && session->spare_count == session->page_count)
        free_session(session);
}

void mesh_session_put(struct leased_page *leased)
{
    struct session *session = leased->session;

    if (!session->inherited)
        mesh_page_put(leased->page);
    session->spare[session->spare_count++] = leased;
    free_if_finished(session);
}

void mesh_session_retire(mesh_client *client)
{
    struct session *session = client->session;

    if (!session)
        return;
    mesh_poller_stop_thread(&client->poller);
    client->session = NULL;
    session->retired = true;
    free_if_finished(session);
}
