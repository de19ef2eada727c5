#include "bridge/uplink.h"

#include "abi/clock.h"
#include "base/array.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RETRY_NS (100 * NS_PER_MS)

enum {
    PING_MS = 10000, /* a server that has gone silent is given up after three of these */
    FLUSH_MS = 2000
};

static struct {
    pthread_mutex_t lock;
    struct error trouble; /* as last said, since we were last connected */
    char server[256];     /* that we were last connected to, which in a cluster may be any */
} uplink = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Each trouble is said once. An empty one says nothing, and lets the last be said again. */
static void report(const char *trouble)
{
    pthread_mutex_lock(&uplink.lock);
    if (trouble[0] && strcmp(trouble, uplink.trouble.text) != 0)
        bridge_say("%s; trying again", trouble);
    error_set(&uplink.trouble, "%s", trouble);
    pthread_mutex_unlock(&uplink.lock);
}

static void say_connected(const struct remote_connection *connection)
{
    char url[sizeof uplink.server] = ""; /* and stays so if it has been lost again */

    natsConnection_GetConnectedUrl(connection->nats, url, sizeof url);
    report("");
    pthread_mutex_lock(&uplink.lock);
    snprintf(uplink.server, sizeof uplink.server, "%s", url[0] ? url : connection->url);
    bridge_say("connected to the NATS server at %s", uplink.server);
    pthread_mutex_unlock(&uplink.lock);
}

static void say_lost(const struct remote_connection *connection)
{
    pthread_mutex_lock(&uplink.lock);
    bridge_say("lost the NATS server at %s; trying again",
               uplink.server[0] ? uplink.server : connection->url);
    pthread_mutex_unlock(&uplink.lock);
}

static void give_up(const struct remote_connection *connection)
{
    const char *why = "";

    natsConnection_GetLastError(connection->nats, &why);
    bridge_say("the NATS server at %s will not have us: %s", connection->url, why);
    _exit(EXIT_FAILURE);
}

/* The two connections come and go together, so only one is spoken of. */
static void on_change(struct remote_connection *connection, enum remote_state state,
                      const char *refusal)
{
    const struct bridge *bridge = connection->owner;

    if (state == REMOTE_CLOSED)
        give_up(connection);
    else if (refusal)
        report(refusal);
    else if (connection == &bridge->main && state == REMOTE_UP)
        say_connected(connection);
    else if (connection == &bridge->main && !natsConnection_IsClosed(connection->nats))
        say_lost(connection);
}

static void on_error(natsConnection *nats, natsSubscription *subscription, natsStatus status,
                     void *unused)
{
    const char *why = "";

    (void)subscription, (void)unused;
    if (status == NATS_SLOW_CONSUMER) {
        bridge_say("messages come faster than they can be refused, and some were dropped");
        return;
    }
    natsConnection_GetLastError(nats, &why);
    bridge_say("the NATS server says: %s", why[0] ? why : natsStatus_GetText(status));
}

static bool await_server(struct remote_connection *connection, natsOptions *options,
                         struct error *error)
{
    mesh_status status;

    while ((status = remote_connect(connection, options, error)) == MESH_CALL_DISCONNECTED) {
        report(error->text);
        clock_sleep(RETRY_NS);
    }
    return status == MESH_CALL_OK;
}

bool uplink_open(struct bridge *bridge, const struct remote_settings *settings, struct error *error)
{
    struct remote_connection *connections[] = {&bridge->claims, &bridge->main};
    natsOptions *options = remote_options(settings, error);
    bool ok = true;

    if (!options)
        return false;
    natsOptions_SetName(options, "meshvisor-nats");
    natsOptions_SetNoEcho(options, true); /* the relay would take itself for a twin */
    natsOptions_SetPingInterval(options, PING_MS);
    natsOptions_SetErrorHandler(options, on_error, NULL);
    for (size_t i = 0; ok && i < ARRAY_LEN(connections); i++) {
        connections[i]->url = settings->url;
        connections[i]->on_change = on_change;
        connections[i]->owner = bridge;
        ok = await_server(connections[i], options, error);
    }
    natsOptions_Destroy(options);
    if (ok)
        say_connected(&bridge->main);
    return ok;
}

void uplink_flush(const struct bridge *bridge)
{
    if (bridge_is_connected(bridge))
        natsConnection_FlushTimeout(bridge->main.nats, FLUSH_MS);
}
