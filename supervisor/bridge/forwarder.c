#include "bridge/forwarder.h"

#include "abi/clock.h"
#include "base/array.h"
#include "remote/headers.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

/* With room for the shared client's wake-ups on a busy machine, or no call would seem quick. */
#define QUICK_NS (500 * NS_PER_US)

enum {
    LONE_WAIT_MS = 1, /* for which a lone call may hold up the next */
    OPEN_MS = 2000
};

static void answer(const struct forwarder *forwarder, const char *to, const mesh_reply *reply)
{
    natsStatus status = to ? bridge_send_verdict(forwarder->bridge, to, reply, 0) : NATS_OK;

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
        mesh_client_open_within(client, forwarder->bridge->socket, forwarder->name, OPEN_MS);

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

void forwarder_take(struct forwarder *forwarder, natsMsg *message, bool is_last)
{
    struct remote_params params;
    struct error error;

    if (!remote_get_params(message, &params, &error)) {
        refuse(forwarder, message, MESH_CALL_FAILED, error.text);
        return;
    }
    pthread_mutex_lock(&forwarder->lock);
    take_call(forwarder, message, &params, is_last);
    pthread_mutex_unlock(&forwarder->lock);
}

/* A supervisor that hangs can keep the lock taken, and must not keep us from stopping. */
static bool try_to_lock(struct forwarder *forwarder)
{
    struct timespec until = clock_timespec(clock_now() + NS_PER_S);

    return pthread_mutex_clocklock(&forwarder->lock, CLOCK_MONOTONIC, &until) == 0;
}

bool forwarder_is_idle(struct forwarder *forwarder)
{
    if (!try_to_lock(forwarder))
        return false;
    bool is_idle = forwarder->open_count == 0;
    pthread_mutex_unlock(&forwarder->lock);
    return is_idle;
}

void forwarder_abandon(struct forwarder *forwarder)
{
    static const mesh_reply verdict = {.status = MESH_CALL_DISCONNECTED,
                                       .message =
                                           "meshvisor-nats stopped; the work may still go on",
                                       .started = true};

    if (!try_to_lock(forwarder))
        return;
    for (size_t i = 0; i < ARRAY_LEN(forwarder->open); i++)
        answer(forwarder, forwarder->open[i].reply_to, &verdict);
}
