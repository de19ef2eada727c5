#include "bridge/calls.h"

#include "bridge/forwarder.h"
#include "bridge/uplink.h"
#include "remote/settings.h"

#define QUEUE_GROUP "meshvisor"

/* Of what libnats has read and the forwarder has yet to look at. */
enum {
    BACKLOG_CALLS = 65536,
    BACKLOG_BYTES = 64 << 20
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
            (struct forwarder){bridge, bridge->exports[i], .lock = PTHREAD_MUTEX_INITIALIZER};
}

static void on_call(natsConnection *nats, natsSubscription *subscription, natsMsg *message,
                    void *forwarder)
{
    int behind = 0;

    (void)nats;
    natsSubscription_GetPending(subscription, &behind, NULL);
    forwarder_take(forwarder, message, behind == 0);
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
        &made, calls.bridge->nats, remote_subject(subject, calls.bridge->prefix, "call", name),
        QUEUE_GROUP, on_call, &calls.forwarders[export]);

    if (status != NATS_OK ||
        (status = natsSubscription_SetPendingLimits(made, BACKLOG_CALLS, BACKLOG_BYTES)) !=
            NATS_OK ||
        (status = natsSubscription_SetOnCompleteCB(made, on_drained, made)) != NATS_OK) {
        bridge_say("%s: cannot subscribe to %s: %s", name, subject, natsStatus_GetText(status));
        natsSubscription_Destroy(made);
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

bool calls_remain(void)
{
    pthread_mutex_lock(&calls.lock);
    bool remain = calls.subscriptions > 0;
    pthread_mutex_unlock(&calls.lock);

    for (size_t i = 0; !remain && i < calls.bridge->export_count; i++)
        remain = !forwarder_is_idle(&calls.forwarders[i]);
    return remain;
}

void calls_abandon(void)
{
    for (size_t i = 0; i < calls.bridge->export_count; i++)
        forwarder_abandon(&calls.forwarders[i]);
}
