/*
 * The public functions. A client owns its calls, and has a router (router.h) to send them and
 * see them end.
 *
 * The library's own symbols start with mesh_, as static linking puts them beside the program's.
 */
#include "abi/out_of_line.h"
#include "client-sdk/router.h"
#include "client-sdk/unexported.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    OPEN_TIMEOUT_MS = 30000,
    KEPT_PIECE_BYTES = 2 * STREAM_RING_BYTES, /* from one stream to the next */
};

struct mesh_client {
    uint32_t limit_ms;
    bool explains_crashes, yields;
    size_t submitted;
    struct call *given; /* whose reply the user has */
    void *reserved;     /* from malloc, when no page could be reserved */
    struct call_list kept;

    /* Of one stream, and apart from its call, whose end must not move what the user has. */
    struct stream_pieces pieces;
    mesh_reply piece;

    struct router router;
    struct call_table calls;
};

static _Thread_local char open_error[sizeof LINK_CLOSED.error];

static mesh_status refuse_open(mesh_client **client, mesh_status status, const char *why)
{
    snprintf(open_error, sizeof open_error, "%s", why ? why : "out of memory");
    *client = NULL;
    return status;
}

/* It takes over a hold on `private`. */
static mesh_status open_client(mesh_client **client, struct private_supervisor *private,
                               const char *socket, const char *program, uint64_t deadline)
{
    mesh_client *made = *client = calloc(1, sizeof *made);

    if (!made) {
        mesh_private_release(private);
        return refuse_open(client, MESH_CALL_FAILED, NULL);
    }
    mesh_calls_init(&made->calls);
    TAILQ_INIT(&made->kept);
    mesh_router_init(&made->router, &made->calls);
    open_error[0] = '\0';
    mesh_status status = mesh_router_open(&made->router, private, socket, program, deadline);
    if (status != MESH_CALL_OK) {
        refuse_open(client, status, made->router.error);
        mesh_client_close(made);
    }
    return status;
}

/* It waits for the program, so that one that cannot start says why here and not in a backoff. */
static mesh_status open_folder(mesh_client **client, const char *folder, uint64_t deadline)
{
    struct private_supervisor *private = mesh_private_share(folder);
    char problem[128], *why = NULL;

    if (!private) {
        bool is_absent = errno == ENOENT || errno == ENOTDIR;

        snprintf(problem, sizeof problem, "cannot find the folder: %s", strerror(errno));
        return refuse_open(client, is_absent ? MESH_CALL_NO_PROGRAM : MESH_CALL_FAILED, problem);
    }
    mesh_status status = (mesh_status)mesh_private_await(private, deadline, &why);
    if (status != MESH_CALL_OK) {
        refuse_open(client, status, why);
        mesh_private_release(private);
    } else if ((status = open_client(client, private, NULL, "", deadline)) == MESH_CALL_OK) {
        (*client)->explains_crashes = true;
    }
    free(why);
    return status;
}

mesh_status mesh_client_open_within(mesh_client **client, const char *socket, const char *program,
                                    int timeout_ms)
{
    uint64_t deadline = clock_after_ms(timeout_ms);

    if (program && private_names_folder(program))
        return open_folder(client, program, deadline);
    return open_client(client, NULL, socket, program ? program : "", deadline);
}

mesh_status mesh_client_open_for_pool(mesh_client **client, struct private_supervisor *supervisor)
{
    mesh_status status = open_client(client, mesh_private_hold(supervisor), NULL, "",
                                     clock_after_ms(OPEN_TIMEOUT_MS));

    if (status == MESH_CALL_OK)
        (*client)->router.direct.keeps_order = true;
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
    return client->router.route.socket;
}

static void take_back_reply(mesh_client *client)
{
    if (client->given)
        mesh_call_recycle(&client->calls, client->given);
    client->given = NULL;
}

static void drop_reservation(mesh_client *client)
{
    direct_unreserve(&client->router.direct);
    if (client->reserved)
        free(client->reserved);
    client->reserved = NULL;
}

void mesh_client_close(mesh_client *client)
{
    if (!client)
        return;
    router_check_fork(&client->router);
    mesh_router_close(&client->router);
    while (!TAILQ_EMPTY(&client->kept))
        mesh_call_recycle(&client->calls, TAILQ_FIRST(&client->kept));
    while (!TAILQ_EMPTY(&client->calls.ended))
        mesh_call_recycle(&client->calls, TAILQ_FIRST(&client->calls.ended));
    take_back_reply(client);
    drop_reservation(client);
    mesh_stream_free(&client->pieces);
    free(client);
}

static bool is_in_given_reply(const mesh_client *client, const void *bytes)
{
    const mesh_reply *reply = client->given ? &client->given->reply : NULL;

    return reply &&
           ((uintptr_t)bytes - (uintptr_t)reply->data < reply->len || bytes == reply->message);
}

/* Written in place: copying a struct that was just written stalls, and costs a tenth of a call. */
static inline struct call *new_task(mesh_client *client, uint32_t op, uint32_t arg, int timeout_ms)
{
    router_check_fork(&client->router);
    direct_prefetch_reserved(&client->router.direct);

    uint64_t now = calls_glance_at_clock(&client->calls);
    struct call *call = mesh_call_new(&client->calls);
    call->params = (struct call_params){
        .command = MESHPB__COMMAND__TASK,
        .yields = client->yields,
        .op = op,
        .arg = arg,
        .limit_ms = client->limit_ms,
        .deadline = timeout_ms < 0 ? CLOCK_NEVER : now + (uint64_t)timeout_ms * NS_PER_MS};
    return call;
}

static struct call *new_request(mesh_client *client, uint32_t arg, const void *bytes, size_t len,
                                int timeout_ms)
{
    struct call *call = new_task(client, MESH_OP_REQ, arg, timeout_ms);

    call->params.command = MESHPB__COMMAND__CALL;
    call->params.bytes = bytes;
    call->params.len = len;
    return call;
}

static inline void start(mesh_client *client, struct call *call)
{
    /* Early if it has no page yet, so that call after call uses the same one. */
    if (!client->router.direct.reserved_page && !is_in_given_reply(client, call->params.bytes))
        take_back_reply(client);
    mesh_router_send(&client->router, call);
    take_back_reply(client);
    if (!client->router.direct.copies_in_steps)
        drop_reservation(client);
}

OUT_OF_LINE static void explain_crash(const mesh_client *client, struct call *call)
{
    char *message = mesh_private_explain(client->router.route.private, call->reply.crash_id);

    if (!message)
        return;
    free(call->owned);
    call->reply.message = call->owned = message;
    call->reply.data = (const uint8_t *)"";
}

static inline const mesh_reply *give(mesh_client *client, struct call *call)
{
    /* The backtrace of a call that was interrupted would be another's. */
    if (call->reply.crash_id && client->explains_crashes &&
        call->reply.status != MESH_CALL_INTERRUPTED)
        explain_crash(client, call);
    call_move(call, NULL);
    client->given = call;
    return &call->reply;
}

static void arm_poller(mesh_client *client)
{
    if (client->router.poller.epoll_fd < 0)
        return;
    mesh_router_arm_poller(&client->router);
    if (stream_has_piece(&client->pieces))
        mesh_poller_wake(&client->router.poller);
}

static inline mesh_status call_and_wait(mesh_client *client, struct call *call,
                                        const mesh_reply **out)
{
    start(client, call);

    const mesh_reply *reply = give(client, mesh_router_wait(&client->router, call, -1));
    if (client->submitted > 0)
        arm_poller(client);
    if (out)
        *out = reply;
    return reply->status;
}

static bool is_full(const mesh_client *client)
{
    return client->submitted == MESH_CLIENT_MAX_CALLS;
}

static uint64_t submit(mesh_client *client, struct call *call)
{
    start(client, call);
    client->submitted++;
    arm_poller(client);
    return call->reply.id;
}

mesh_status mesh_client_call(mesh_client *client, uint32_t arg, const void *bytes, size_t len,
                             int timeout_ms, const mesh_reply **reply)
{
    return call_and_wait(client, new_request(client, arg, bytes, len, timeout_ms), reply);
}

mesh_status mesh_client_task(mesh_client *client, uint32_t op, uint32_t arg, int timeout_ms,
                             const mesh_reply **reply)
{
    return call_and_wait(client, new_task(client, op, arg, timeout_ms), reply);
}

uint64_t mesh_client_submit_call(mesh_client *client, uint32_t arg, const void *bytes, size_t len,
                                 int timeout_ms)
{
    return is_full(client) ? 0 : submit(client, new_request(client, arg, bytes, len, timeout_ms));
}

uint64_t mesh_client_submit_stream(mesh_client *client, uint32_t arg, const void *bytes, size_t len,
                                   int timeout_ms)
{
    if (is_full(client))
        return 0;
    struct call *call = new_request(client, arg, bytes, len, timeout_ms);
    call->params.is_stream = true;
    return submit(client, call);
}

uint64_t mesh_client_submit_task(mesh_client *client, uint32_t op, uint32_t arg, int timeout_ms)
{
    return is_full(client) ? 0 : submit(client, new_task(client, op, arg, timeout_ms));
}

uint64_t mesh_client_submit_job(mesh_client *client, uint64_t item)
{
    if (is_full(client))
        return 0;
    struct call *call = new_task(client, MESH_OP_JOB, 0, -1);
    call->params.command = MESHPB__COMMAND__JOB;
    call->params.item = item;
    return submit(client, call);
}

size_t mesh_client_payload_len(const mesh_client *client)
{
    return client->given ? client->given->payload_len : 0;
}

static const mesh_reply *give_piece(mesh_client *client)
{
    client->piece.data = mesh_stream_take(&client->pieces, &client->piece.len);
    return &client->piece;
}

static void expire(struct call *call)
{
    if (call->list == &call->transport->in_flight)
        call->transport->ops->cancel(call->transport, call);
}

/* False if it has none, or has had to be ended for lack of memory. */
static bool take_pieces(mesh_client *client, struct call *call)
{
    if (!call_has_piece(call))
        return false;
    call_empty_reply(&client->piece, call->reply.id);
    client->piece.started = client->piece.more = true;
    if (mesh_stream_move(&call->reader.pieces, &client->pieces))
        return true;
    expire(call);
    mesh_call_end(&client->calls, call, MESH_CALL_FAILED, true, CALL_NO_MEMORY);
    return false;
}

static const mesh_reply *give_verdict(mesh_client *client, struct call *call)
{
    if (client->pieces.capacity > KEPT_PIECE_BYTES)
        mesh_stream_free(&client->pieces);
    client->submitted--;
    return give(client, call);
}

const mesh_reply *mesh_client_next(mesh_client *client, int wait_ms)
{
    router_check_fork(&client->router);
    take_back_reply(client);
    if (stream_has_piece(&client->pieces))
        return give_piece(client);

    struct call *call = mesh_router_wait(&client->router, NULL, wait_ms);
    if (!call)
        return NULL;
    const mesh_reply *reply =
        take_pieces(client, call) ? give_piece(client) : give_verdict(client, call);
    if (wait_ms != 0) /* waiting may have used up the descriptor's readiness */
        arm_poller(client);
    return reply;
}

void mesh_client_limit_tasks(mesh_client *client, int limit_ms)
{
    client->limit_ms = link_limit(limit_ms);
}

void mesh_client_yield(mesh_client *client)
{
    client->yields = true;
}

void mesh_client_expire(mesh_client *client, uint64_t id)
{
    router_check_fork(&client->router);

    struct call *call = mesh_calls_find(&client->calls, id);
    if (call)
        expire(call);
}

void mesh_client_cancel(mesh_client *client, uint64_t id)
{
    mesh_client_expire(client, id);

    struct call *call = mesh_calls_find(&client->calls, id);
    if (!call)
        return;
    if (client->piece.id == id)
        client->pieces.next = client->pieces.whole;
    mesh_call_recycle(&client->calls, call);
    client->submitted--;
}

bool mesh_client_is_queued(mesh_client *client, uint64_t id)
{
    const struct call *call = mesh_calls_find(&client->calls, id);

    return call && mesh_direct_is_queued(&client->router.direct, call);
}

bool mesh_client_withdraw(mesh_client *client, uint64_t id)
{
    struct call *call = mesh_calls_find(&client->calls, id);

    if (!call || !mesh_direct_withdraw(&client->router.direct, call))
        return false;
    mesh_call_recycle(&client->calls, call);
    client->submitted--;
    return true;
}

bool mesh_client_plan_nap(mesh_client *client, bool may_spin, struct mesh_nap *nap)
{
    return mesh_router_plan_nap(&client->router, may_spin, nap);
}

void mesh_client_end_naps(mesh_client *client)
{
    if (client->router.direct.lease && !client->router.forked)
        mesh_page_wake(client->router.direct.lease->pages[0].page);
}

void mesh_client_note_nap(mesh_client *client, uint64_t ns)
{
    direct_note_wait(&client->router.direct, ns);
}

uint64_t mesh_client_due_at(const mesh_client *client)
{
    return client->router.direct.base.poll_at;
}

size_t mesh_client_in_flight(const mesh_client *client)
{
    return client->submitted;
}

void *mesh_client_reserve(mesh_client *client, size_t len)
{
    router_check_fork(&client->router);
    drop_reservation(client);

    /* Whatever is wrong will be the call's verdict, if it is still wrong by then. */
    void *room = router_reserve(&client->router, len);
    return room ? room : (client->reserved = malloc(len > 0 ? len : 1));
}

void mesh_client_copy_in_steps(mesh_client *client)
{
    client->router.direct.copies_in_steps = true;
}

void mesh_client_unreserve(mesh_client *client)
{
    drop_reservation(client);
}

void mesh_client_keep_reply(mesh_client *client)
{
    call_move(client->given, &client->kept);
    client->given = NULL;
    client->submitted++;
}

int mesh_client_fd(mesh_client *client)
{
    router_check_fork(&client->router);
    if (!mesh_poller_open(&client->router.poller))
        return -1;
    arm_poller(client);
    return client->router.poller.epoll_fd;
}

size_t mesh_client_request_limit(const mesh_client *client)
{
    return client->router.route.request_limit;
}
