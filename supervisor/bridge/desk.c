#include "bridge/desk.h"

#include "abi/clock.h"
#include "base/array.h"
#include "bridge/verdict.h"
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

void desk_init(struct desk *desk, const struct bridge *bridge, const char *name)
{
    desk->bridge = bridge;
    desk->name = name;
    pthread_mutex_init(&desk->lock, NULL);
}

static void answer(const struct desk *desk, const char *to, const mesh_reply *reply)
{
    natsStatus status = to ? verdict_send(desk->bridge, to, reply, NULL, 0) : NATS_OK;

    if (status != NATS_OK)
        bridge_say("%s: cannot send an answer: %s", desk->name, natsStatus_GetText(status));
}

static void refuse(const struct desk *desk, natsMsg *message, mesh_status status, const char *why)
{
    answer(desk, natsMsg_GetReply(message), &(mesh_reply){.status = status, .message = why});
}

static void end_call(struct desk *desk, const mesh_client *client, const mesh_reply *reply)
{
    struct open_call *call = desk->open;

    while (call->client != client || call->id != reply->id)
        call++;
    desk->was_quick = clock_now() - call->taken_at < QUICK_NS;
    answer(desk, call->reply_to, reply);
    free(call->reply_to);
    *call = (struct open_call){0};
    desk->open_count--;
}

/* The lock is given up after each answer, so that new calls are not kept waiting. */
static bool collect_one(struct desk *desk)
{
    pthread_mutex_lock(&desk->lock);
    const mesh_reply *reply = mesh_client_next(desk->shared, 0);
    if (reply)
        end_call(desk, desk->shared, reply);
    pthread_mutex_unlock(&desk->lock);
    return reply != NULL;
}

static void *collect_for_ever(void *argument)
{
    for (struct desk *desk = argument;;)
        if (!collect_one(desk))
            poll(&(struct pollfd){.fd = desk->shared_fd, .events = POLLIN}, 1, -1);
    return NULL;
}

/* Nobody else touches the lone client while a call is open. */
static void *see_out_lone_call(void *argument)
{
    struct desk *desk = argument;
    const mesh_reply *reply = mesh_client_next(desk->lone, -1);

    pthread_mutex_lock(&desk->lock);
    end_call(desk, desk->lone, reply);
    pthread_mutex_unlock(&desk->lock);
    return NULL;
}

static void await_lone_call(struct desk *desk)
{
    const mesh_reply *reply = mesh_client_next(desk->lone, LONE_WAIT_MS);

    if (reply || !bridge_start_thread(see_out_lone_call, desk))
        end_call(desk, desk->lone, reply ? reply : mesh_client_next(desk->lone, -1));
}

/* If it fails, it has refused the call. */
static bool open_client(struct desk *desk, mesh_client **client, natsMsg *message)
{
    mesh_status status = mesh_client_open_within(client, desk->bridge->socket, desk->name, OPEN_MS);

    if (status != MESH_CALL_OK) {
        refuse(desk, message, status, mesh_client_open_error());
    } else if (client == &desk->shared && ((desk->shared_fd = mesh_client_fd(*client)) < 0 ||
                                           !bridge_start_thread(collect_for_ever, desk))) {
        mesh_client_close(*client);
        *client = NULL;
        refuse(desk, message, MESH_CALL_BUSY, "meshvisor-nats is out of descriptors or threads");
    }
    return *client != NULL;
}

/* Likewise. There must be a free place. */
static bool begin_call(struct desk *desk, mesh_client *client, natsMsg *message,
                       const struct remote_order *order)
{
    const char *reply_to = natsMsg_GetReply(message);
    struct open_call *call = desk->open;

    while (call->client)
        call++;
    if (reply_to && !(call->reply_to = strdup(reply_to))) {
        refuse(desk, message, MESH_CALL_BUSY, "meshvisor-nats is out of memory");
        return false;
    }
    call->client = client;
    call->taken_at = clock_now();
    call->id =
        order->is_task
            ? mesh_client_submit_task(client, order->op, order->arg, order->timeout_ms)
            : mesh_client_submit_call(client, order->arg, natsMsg_GetData(message),
                                      (size_t)natsMsg_GetDataLength(message), order->timeout_ms);
    desk->open_count++;
    return true;
}

static void take_order(struct desk *desk, natsMsg *message, const struct remote_order *order,
                       bool is_last)
{
    bool is_lone = is_last && desk->was_quick && desk->open_count == 0;
    mesh_client **client = is_lone ? &desk->lone : &desk->shared;
    struct error error;

    if (desk->open_count == ARRAY_LEN(desk->open)) {
        error_set(&error, "this machine has its limit of %zu remote calls to it in flight",
                  ARRAY_LEN(desk->open));
        refuse(desk, message, MESH_CALL_BUSY, error.text);
    } else if ((*client || open_client(desk, client, message)) &&
               begin_call(desk, *client, message, order) && is_lone) {
        await_lone_call(desk);
    }
}

void desk_take(struct desk *desk, natsMsg *message, bool is_last)
{
    struct remote_order order;
    struct error error;

    if (!remote_get_order(message, &order, &error)) {
        refuse(desk, message, MESH_CALL_FAILED, error.text);
        return;
    }
    pthread_mutex_lock(&desk->lock);
    take_order(desk, message, &order, is_last);
    pthread_mutex_unlock(&desk->lock);
}

/* A supervisor that hangs can keep the lock taken, and must not keep us from stopping. */
static bool try_to_lock(struct desk *desk)
{
    struct timespec until = clock_timespec(clock_now() + NS_PER_S);

    return pthread_mutex_clocklock(&desk->lock, CLOCK_MONOTONIC, &until) == 0;
}

bool desk_is_idle(struct desk *desk)
{
    if (!try_to_lock(desk))
        return false;
    bool is_idle = desk->open_count == 0;
    pthread_mutex_unlock(&desk->lock);
    return is_idle;
}

void desk_abandon(struct desk *desk)
{
    static const mesh_reply verdict = {.status = MESH_CALL_DISCONNECTED,
                                       .message =
                                           "meshvisor-nats stopped; the work may still go on",
                                       .started = true};

    if (!try_to_lock(desk))
        return;
    for (size_t i = 0; i < ARRAY_LEN(desk->open); i++)
        answer(desk, desk->open[i].reply_to, &verdict);
}
