/* The public functions. */
#include "client-sdk/expire.h"
#include "client-sdk/internal.h"

#include <mesh/abi/ops.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    OPEN_TIMEOUT_MS = 30000,
    RESERVE_TIMEOUT_MS = 1000
};

static _Thread_local char open_error[sizeof((struct link){0}.error)];

static mesh_client *new_client(const char *socket, const char *program)
{
    mesh_client *client = calloc(1, sizeof *client);

    socket = mesh_address_chosen(socket);
    if (!client || (socket && !(client->socket = strdup(socket)))) {
        free(client);
        return NULL;
    }
    snprintf(client->program, sizeof client->program, "%s", program ? program : "");
    client->link = LINK_CLOSED;
    client->poller = POLLER_CLOSED;
    client->next_chore = CLOCK_NEVER;
    LIST_INIT(&client->sessions);
    TAILQ_INIT(&client->unused);
    TAILQ_INIT(&client->direct);
    TAILQ_INIT(&client->relayed);
    TAILQ_INIT(&client->moved);
    TAILQ_INIT(&client->ended);
    mesh_fork_watch(client);
    return client;
}

mesh_status mesh_client_open_within(mesh_client **client, const char *socket, const char *program,
                                    int timeout_ms)
{
    mesh_client *made = new_client(socket, program);
    mesh_status status =
        made ? mesh_relay_connect(made, clock_after_ms(timeout_ms)) : MESH_CALL_FAILED;
    const char *why = made && status != MESH_CALL_OK ? made->link.error : "out of memory";

    if (status == MESH_CALL_OK && !made->socket && !(made->socket = strdup(made->link.path)))
        status = MESH_CALL_FAILED;
    snprintf(open_error, sizeof open_error, "%s", status == MESH_CALL_OK ? "" : why);
    if (status != MESH_CALL_OK) {
        mesh_client_close(made);
        made = NULL;
    }
    *client = made;
    return status;
}

mesh_status mesh_client_open(mesh_client **client, const char *socket, const char *program)
{
    return mesh_client_open_within(client, socket, program, OPEN_TIMEOUT_MS);
}

const char *mesh_client_open_error(void)
{
    return open_error;
}

const char *mesh_client_socket(const mesh_client *client)
{
    return client->socket;
}

static void take_back_reply(mesh_client *client)
{
    if (client->given)
        mesh_call_recycle(client, client->given);
    client->given = NULL;
}

static void drop_reservation(mesh_client *client)
{
    if (client->reserved_page)
        mesh_session_put(client->reserved_page);
    else if (client->reserved)
        free(client->reserved);
    client->reserved_page = NULL;
    client->reserved = NULL;
}

void mesh_client_close(mesh_client *client)
{
    if (!client)
        return;
    mesh_fork_recover(client);
    while (!TAILQ_EMPTY(&client->direct))
        mesh_direct_give_up(client, TAILQ_FIRST(&client->direct), MESH_CALL_DISCONNECTED, "closed");
    mesh_relay_close(client, MESH_CALL_DISCONNECTED, "closed");
    while (!TAILQ_EMPTY(&client->ended))
        mesh_call_recycle(client, TAILQ_FIRST(&client->ended));
    take_back_reply(client);
    drop_reservation(client);
    mesh_session_retire(client);
    mesh_poller_close(&client->poller);
    mesh_fork_unwatch(client);
    free(client->socket);
    free(client);
}

static struct call *new_call(mesh_client *client, const struct order *order)
{
    struct call *call = TAILQ_FIRST(&client->unused);

    if (!call)
        call = &client->slots[client->slots_made++];
    mesh_call_move(call, NULL);
    call->order = *order;
    call->moves = 0;
    call->started_before = call->has_asked_way = false;
    call->reply = (mesh_reply){.data = (const uint8_t *)"", .message = "", .id = ++client->last_id};
    return call;
}

static bool is_in_given_reply(const mesh_client *client, const void *bytes)
{
    const mesh_reply *reply = client->given ? &client->given->reply : NULL;

    return reply &&
           ((uintptr_t)bytes - (uintptr_t)reply->data < reply->len || bytes == reply->message);
}

static struct call *start(mesh_client *client, struct order *order, int timeout_ms)
{
    mesh_fork_recover(client);
    client->now = clock_now();
    order->deadline = timeout_ms < 0 ? CLOCK_NEVER : client->now + (uint64_t)timeout_ms * NS_PER_MS;
    order->limit_ms = client->limit_ms;
    /* Early if we can, so that call after call uses the same page. */
    if (!is_in_given_reply(client, order->bytes))
        take_back_reply(client);
    if (client->now >= client->next_chore)
        mesh_wait_chores(client);

    struct call *call = new_call(client, order);
    mesh_route_send(client, call);
    mesh_route_resend_moved(client);
    take_back_reply(client);
    drop_reservation(client);
    return call;
}

static const mesh_reply *give(mesh_client *client, struct call *call)
{
    mesh_call_move(call, NULL);
    client->given = call;
    return &call->reply;
}

static mesh_status call_and_wait(mesh_client *client, struct order order, int timeout_ms,
                                 const mesh_reply **out)
{
    const mesh_reply *reply =
        give(client, mesh_wait(client, start(client, &order, timeout_ms), -1));

    if (client->submitted > 0)
        mesh_poller_arm(client);
    if (out)
        *out = reply;
    return reply->status;
}

static uint64_t submit(mesh_client *client, struct order order, int timeout_ms)
{
    if (client->submitted == MESH_CLIENT_MAX_CALLS)
        return 0;
    uint64_t id = start(client, &order, timeout_ms)->reply.id;
    client->submitted++;
    mesh_poller_arm(client);
    return id;
}

static struct order request_of(uint32_t arg, const void *bytes, size_t len)
{
    return (struct order){
        .is_request = true, .op = MESH_OP_REQ, .arg = arg, .bytes = bytes, .len = len};
}

mesh_status mesh_client_call(mesh_client *client, uint32_t arg, const void *bytes, size_t len,
                             int timeout_ms, const mesh_reply **reply)
{
    return call_and_wait(client, request_of(arg, bytes, len), timeout_ms, reply);
}

mesh_status mesh_client_task(mesh_client *client, uint32_t op, uint32_t arg, int timeout_ms,
                             const mesh_reply **reply)
{
    return call_and_wait(client, (struct order){.op = op, .arg = arg}, timeout_ms, reply);
}

uint64_t mesh_client_submit_call(mesh_client *client, uint32_t arg, const void *bytes, size_t len,
                                 int timeout_ms)
{
    return submit(client, request_of(arg, bytes, len), timeout_ms);
}

uint64_t mesh_client_submit_task(mesh_client *client, uint32_t op, uint32_t arg, int timeout_ms)
{
    return submit(client, (struct order){.op = op, .arg = arg}, timeout_ms);
}

const mesh_reply *mesh_client_next(mesh_client *client, int wait_ms)
{
    mesh_fork_recover(client);
    take_back_reply(client);

    struct call *call = mesh_wait(client, NULL, wait_ms);
    if (!call)
        return NULL;
    client->submitted--;
    const mesh_reply *reply = give(client, call);
    if (wait_ms != 0) /* waiting may have used up the descriptor's readiness */
        mesh_poller_arm(client);
    return reply;
}

void mesh_client_limit_tasks(mesh_client *client, int limit_ms)
{
    client->limit_ms = link_limit(limit_ms);
}

void mesh_client_cancel(mesh_client *client, uint64_t id)
{
    mesh_fork_recover(client);
    for (struct call *call = client->slots; call < client->slots + client->slots_made; call++) {
        if (call->reply.id != id || !call->list || call->list == &client->unused)
            continue;
        if (call->list == &client->direct)
            mesh_direct_give_up(client, call, MESH_CALL_TIMED_OUT, "cancelled");
        else if (call->list == &client->relayed)
            mesh_relay_cancel(client, call);
        mesh_call_recycle(client, call);
        client->submitted--;
        return;
    }
}

void mesh_client_expire_all(mesh_client *client)
{
    struct call *call;

    while ((call = TAILQ_FIRST(&client->direct)))
        mesh_direct_give_up(client, call, MESH_CALL_TIMED_OUT, "timed out");
    TAILQ_FOREACH (call, &client->relayed, link) {
        call->order.deadline = clock_earlier(call->order.deadline, clock_now()); /* if it moves */
        mesh_relay_cancel(client, call);
    }
}

size_t mesh_client_in_flight(const mesh_client *client)
{
    return client->submitted;
}

static bool reserve_page(mesh_client *client, size_t len)
{
    struct order order = request_of(0, NULL, len);

    /* With a page at hand there is no need for the clock. The call will check the session. */
    if (client->session && client->direct_requests &&
        len <= client->session->limits.request_bytes &&
        (client->reserved_page = mesh_session_take_spare(client)))
        return true;
    client->now = clock_now();
    order.deadline = client->now + RESERVE_TIMEOUT_MS * NS_PER_MS;
    bool found = client->direct_requests && mesh_route_find(client, &order) == MESH_CALL_OK &&
                 client->direct_requests && len <= client->session->limits.request_bytes &&
                 mesh_session_take(client, order.deadline, &client->reserved_page) == MESH_CALL_OK;
    mesh_route_resend_moved(client);
    return found;
}

void *mesh_client_reserve(mesh_client *client, size_t len)
{
    mesh_fork_recover(client);
    drop_reservation(client);
    client->reserved_len = len;
    if (reserve_page(client, len) &&
        (client->reserved = mesh_session_request_room(client->reserved_page, len)))
        return client->reserved;

    /* Whatever is wrong will be the call's verdict, if it is still wrong by then. */
    drop_reservation(client);
    return client->reserved = malloc(len > 0 ? len : 1);
}

int mesh_client_fd(mesh_client *client)
{
    mesh_fork_recover(client);
    if (!mesh_poller_open(client))
        return -1;
    mesh_poller_arm(client);
    return client->poller.epoll_fd;
}

size_t mesh_client_request_limit(const mesh_client *client)
{
    return client->request_limit;
}

const char *mesh_status_name(mesh_status status)
{
    static const char *const names[] = {
        [MESH_CALL_OK] = "ok",
        [MESH_CALL_FAILED] = "failed",
        [MESH_CALL_CRASHED] = "crashed",
        [MESH_CALL_INTERRUPTED] = "interrupted",
        [MESH_CALL_TIMED_OUT] = "timed_out",
        [MESH_CALL_NOT_RUNNING] = "not_running",
        [MESH_CALL_NO_PROGRAM] = "no_program",
        [MESH_CALL_TOO_LARGE] = "too_large",
        [MESH_CALL_BUSY] = "busy",
        [MESH_CALL_DENIED] = "denied",
        [MESH_CALL_DISCONNECTED] = "disconnected",
    };

    return (size_t)status < sizeof names / sizeof names[0] ? names[status] : "unknown";
}
