#include "bridge/calls.h"

#include "abi/clock.h"
#include "base/array.h"
#include "bridge/streams.h"
#include "bridge/uplink.h"
#include "remote/headers.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define QUEUE_GROUP "meshvisor"

/* With room for the shared client's wake-ups on a busy machine, or no call would seem quick. */
#define QUICK_NS (500 * NS_PER_US)

enum {
    BACKLOG_CALLS = 65536, /* these two of what libnats has read and on_call has yet to look at */
    BACKLOG_BYTES = 64 << 20,
    LONE_WAIT_MS = 1, /* for which a lone call may hold up the next */
    OPEN_MS = 2000
};

struct open_call {
    const mesh_client *client; /* NULL if this place is free */
    uint64_t id, taken_at;
    char *reply_to; /* NULL if the caller wants no answer */
};

/*
 * Carries one program's calls from NATS to the supervisor, and their verdicts back.
 *
 * Calls go to the *shared* client, and a thread that polls it answers them. That takes two more
 * wake-ups than a quick call itself. So while calls are quick and come one at a time, libnats's
 * thread makes them on the *lone* client, which is never polled, and answers them itself.
 */
struct forwarder {
    const char *name;

    pthread_mutex_t lock;
    mesh_client *shared, *lone; /* each is opened on first use */
    int shared_fd;
    bool was_quick; /* the last call to end */
    size_t open_count;
    struct open_call open[MESH_CLIENT_MAX_CALLS];
};

static struct {
    const struct bridge *bridge;
    struct forwarder forwarders[MESH_PROG_SLOTS];

    pthread_mutex_t lock;
    natsSubscription *offers[MESH_PROG_SLOTS];
    size_t subscriptions; /* those, and the withdrawn ones that are not yet drained */
    bool is_closed;
} calls = {.lock = PTHREAD_MUTEX_INITIALIZER};

void calls_init(const struct bridge *bridge)
{
    calls.bridge = bridge;
    for (size_t i = 0; i < bridge->export_count; i++)
        calls.forwarders[i] =
            (struct forwarder){bridge->exports[i], .lock = PTHREAD_MUTEX_INITIALIZER};
}

static void answer(const struct forwarder *forwarder, const char *to, const mesh_reply *reply)
{
    natsStatus status =
        to ? bridge_send_verdict(calls.bridge, to, reply, (struct verdict_counts){0}) : NATS_OK;

    if (status != NATS_OK)
        bridge_say("%s: cannot send an answer: %s", forwarder->name, natsStatus_GetText(status));
}

static void refuse(const struct forwarder *forwarder, natsMsg *message, mesh_status status,
                   const char *why)
{
    answer(forwarder, natsMsg_GetReply(message), &(mesh_reply){.status = status, .message = why});
}

static void end_call(struct forwarder *forwarder, const mesh_client *client,
                     const mesh_reply *reply)
{
    struct open_call *call = forwarder->open;

    while (call->client != client || call->id != reply->id)
        call++;
    forwarder->was_quick = clock_now() - call->taken_at < QUICK_NS;
    answer(forwarder, call->reply_to, reply);
    free(call->reply_to);
    *call = (struct open_call){0};
    forwarder->open_count--;
}

/* The lock is given up after each answer, so that new calls are not kept waiting. */
static bool collect_one(struct forwarder *forwarder)
{
    pthread_mutex_lock(&forwarder->lock);
    const mesh_reply *reply = mesh_client_next(forwarder->shared, 0);
    if (reply)
        end_call(forwarder, forwarder->shared, reply);
    pthread_mutex_unlock(&forwarder->lock);
    return reply != NULL;
}

static void *collect_for_ever(void *argument)
{
    for (struct forwarder *forwarder = argument;;)
        if (!collect_one(forwarder))
            poll(&(struct pollfd){.fd = forwarder->shared_fd, .events = POLLIN}, 1, -1);
    return NULL;
}

/* Nobody else touches the lone client while a call is open. */
static void *finish_lone_call(void *argument)
{
    struct forwarder *forwarder = argument;
    const mesh_reply *reply = mesh_client_next(forwarder->lone, -1);

    pthread_mutex_lock(&forwarder->lock);
    end_call(forwarder, forwarder->lone, reply);
    pthread_mutex_unlock(&forwarder->lock);
    nats_ReleaseThreadMemory();
    return NULL;
}

static void await_lone_call(struct forwarder *forwarder)
{
    const mesh_reply *reply = mesh_client_next(forwarder->lone, LONE_WAIT_MS);

    if (reply || !bridge_start_thread(finish_lone_call, forwarder))
        end_call(forwarder, forwarder->lone, reply ? reply : mesh_client_next(forwarder->lone, -1));
}

/* If it fails, it has refused the call. */
static bool open_client(struct forwarder *forwarder, mesh_client **client, natsMsg *message)
{
    mesh_status status =
        mesh_client_open_within(client, calls.bridge->socket, forwarder->name, OPEN_MS);

    if (status != MESH_CALL_OK) {
        refuse(forwarder, message, status, mesh_client_open_error());
    } else if (client == &forwarder->shared &&
               ((forwarder->shared_fd = mesh_client_fd(*client)) < 0 ||
                !bridge_start_thread(collect_for_ever, forwarder))) {
        mesh_client_close(*client);
        *client = NULL;
        refuse(forwarder, message, MESH_CALL_BUSY,
               "meshvisor-nats is out of descriptors or threads");
    }
    return *client != NULL;
}

/* Likewise. There must be a free place. */
static bool begin_call(struct forwarder *forwarder, mesh_client *client, natsMsg *message,
                       const struct remote_params *params)
{
    const char *reply_to = natsMsg_GetReply(message);
    struct open_call *call = forwarder->open;

    while (call->client)
        call++;
    if (reply_to && !(call->reply_to = strdup(reply_to))) {
        refuse(forwarder, message, MESH_CALL_BUSY, "meshvisor-nats is out of memory");
        return false;
    }
    call->client = client;
    call->taken_at = clock_now();
    call->id =
        params->is_task
            ? mesh_client_submit_task(client, params->op, params->arg, params->timeout_ms)
            : mesh_client_submit_call(client, params->arg, natsMsg_GetData(message),
                                      (size_t)natsMsg_GetDataLength(message), params->timeout_ms);
    forwarder->open_count++;
    return true;
}

static void take_call(struct forwarder *forwarder, natsMsg *message,
                      const struct remote_params *params, bool is_last)
{
    bool is_lone = is_last && forwarder->was_quick && forwarder->open_count == 0;
    mesh_client **client = is_lone ? &forwarder->lone : &forwarder->shared;
    struct error error;

    if (forwarder->open_count == ARRAY_LEN(forwarder->open)) {
        error_set(&error, "this machine has its limit of %zu remote calls to it in flight",
                  ARRAY_LEN(forwarder->open));
        refuse(forwarder, message, MESH_CALL_BUSY, error.text);
    } else if ((*client || open_client(forwarder, client, message)) &&
               begin_call(forwarder, *client, message, params) && is_lone) {
        await_lone_call(forwarder);
    }
}

static void on_call(natsConnection *nats, natsSubscription *subscription, natsMsg *message,
                    void *argument)
{
    struct forwarder *forwarder = argument;
    const char *reply_to = natsMsg_GetReply(message);
    struct remote_params params;
    struct error error;
    int behind = 0;

    (void)nats;
    natsSubscription_GetPending(subscription, &behind, NULL);
    if (reply_to && !bridge_can_publish_to(reply_to)) {
        bridge_say("%s: dropped a call whose reply subject has a wildcard, or over %d bytes",
                   forwarder->name, REMOTE_SUBJECT_SIZE - 1);
    } else if (!remote_get_params(message, &params, &error)) {
        refuse(forwarder, message, MESH_CALL_FAILED, error.text);
    } else if (params.is_stream && reply_to) {
        streams_take(calls.bridge, forwarder->name, message, &params);
        return;
    } else {
        pthread_mutex_lock(&forwarder->lock);
        take_call(forwarder, message, &params, behind == 0);
        pthread_mutex_unlock(&forwarder->lock);
    }
    natsMsg_Destroy(message);
}

static void on_drained(void *subscription)
{
    pthread_mutex_lock(&calls.lock);
    for (size_t i = 0; i < calls.bridge->export_count; i++)
        if (calls.offers[i] == subscription) /* the connection has closed under it */
            calls.offers[i] = NULL;
    calls.subscriptions--;
    pthread_mutex_unlock(&calls.lock);
    natsSubscription_Destroy(subscription);
}

static void subscribe(size_t export)
{
    const char *name = calls.bridge->exports[export];
    char subject[REMOTE_SUBJECT_SIZE];
    natsSubscription *made = NULL;
    natsStatus status = natsConnection_QueueSubscribe(
        &made, calls.bridge->main.nats, remote_subject(subject, calls.bridge->prefix, "call", name),
        QUEUE_GROUP, on_call, &calls.forwarders[export]);

    if (status != NATS_OK ||
        (status = natsSubscription_SetPendingLimits(made, BACKLOG_CALLS, BACKLOG_BYTES)) !=
            NATS_OK ||
        (status = natsSubscription_SetOnCompleteCB(made, on_drained, made)) != NATS_OK) {
        bridge_say("%s: cannot subscribe to %s: %s", name, subject, natsStatus_GetText(status));
        remote_unsubscribe(&calls.bridge->main, made);
        return;
    }
    calls.offers[export] = made;
    calls.subscriptions++;
    uplink_flush(calls.bridge); /* so that what we say next is true */
    bridge_say("%s: taking calls on %s", name, subject);
}

void calls_offer(size_t export)
{
    pthread_mutex_lock(&calls.lock);
    if (!calls.offers[export] && !calls.is_closed)
        subscribe(export);
    pthread_mutex_unlock(&calls.lock);
}

void calls_withdraw(size_t export, const char *state)
{
    pthread_mutex_lock(&calls.lock);
    if (calls.offers[export]) {
        natsSubscription_DrainTimeout(calls.offers[export], 0);
        calls.offers[export] = NULL;
        uplink_flush(calls.bridge);
        bridge_say("%s: taking no more calls: it is %s", calls.bridge->exports[export], state);
    }
    pthread_mutex_unlock(&calls.lock);
}

void calls_close(void)
{
    pthread_mutex_lock(&calls.lock);
    calls.is_closed = true;
    pthread_mutex_unlock(&calls.lock);
    for (size_t i = 0; i < calls.bridge->export_count; i++)
        calls_withdraw(i, "no longer exported");
}

/* A supervisor that hangs can keep the lock taken, and must not keep us from stopping. */
static bool try_to_lock(struct forwarder *forwarder)
{
    struct timespec until = clock_timespec(clock_now() + NS_PER_S);

    return pthread_mutex_clocklock(&forwarder->lock, CLOCK_MONOTONIC, &until) == 0;
}

bool calls_remain(void)
{
    pthread_mutex_lock(&calls.lock);
    bool remain = calls.subscriptions > 0;
    pthread_mutex_unlock(&calls.lock);

    remain = remain || streams_remain();
    for (size_t i = 0; !remain && i < calls.bridge->export_count; i++) {
        if (!try_to_lock(&calls.forwarders[i]))
            return true;
        remain = calls.forwarders[i].open_count > 0;
        pthread_mutex_unlock(&calls.forwarders[i].lock);
    }
    return remain;
}

/* The forwarders stay locked for good. */
void calls_abandon(void)
{
    static const mesh_reply verdict = {.status = MESH_CALL_DISCONNECTED,
                                       .message =
                                           "meshvisor-nats stopped; the work may still go on",
                                       .started = true};

    streams_abandon(&verdict);
    for (size_t i = 0; i < calls.bridge->export_count; i++) {
        struct forwarder *forwarder = &calls.forwarders[i];

        if (try_to_lock(forwarder))
            for (size_t j = 0; j < ARRAY_LEN(forwarder->open); j++)
                answer(forwarder, forwarder->open[j].reply_to, &verdict);
    }
}
