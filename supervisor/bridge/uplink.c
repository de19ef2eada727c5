#include "bridge/uplink.h"

#include "remote/connect.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    RETRY_MS = 100,
    PING_MS = 10000, /* a server that has gone silent is given up after three of these */
    FLUSH_MS = 2000
};

static struct {
    const struct remote_settings *settings;
    natsOptions *for_probes;
    struct error last_refusal;
} uplink;

static void on_connected(natsConnection *nats, void *unused)
{
    (void)nats, (void)unused;
    bridge_say("connected to the NATS server at %s", uplink.settings->url);
}

static void on_lost(natsConnection *nats, void *unused)
{
    (void)unused;
    if (!natsConnection_IsClosed(nats))
        bridge_say("lost the NATS server at %s; trying again", uplink.settings->url);
}

/* libnats gives up when it cannot sign in twice running, or the server reports an error. */
static void on_closed(natsConnection *nats, void *unused)
{
    const char *why = "";

    (void)unused;
    natsConnection_GetLastError(nats, &why);
    bridge_say("the NATS server at %s will not have us: %s", uplink.settings->url, why);
    _exit(EXIT_FAILURE);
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

static mesh_status try_once(struct error *error)
{
    natsConnection *nats = NULL;
    mesh_status status = remote_connect(&nats, uplink.for_probes, uplink.settings, error);

    natsConnection_Destroy(nats);
    return status;
}

static natsStatus connect_for_good(struct bridge *bridge, natsOptions *options)
{
    natsOptions_SetName(options, "meshvisor-nats");
    natsOptions_SetNoEcho(options, true); /* the relay would take itself for a twin */
    natsOptions_SetPingInterval(options, PING_MS);
    natsOptions_SetMaxReconnect(options, -1);
    natsOptions_SetReconnectWait(options, RETRY_MS);
    natsOptions_SetRetryOnFailedConnect(options, true, on_connected, NULL);
    natsOptions_SetReconnectedCB(options, on_connected, NULL);
    natsOptions_SetDisconnectedCB(options, on_lost, NULL);
    natsOptions_SetClosedCB(options, on_closed, NULL);
    natsOptions_SetErrorHandler(options, on_error, NULL);
    return natsConnection_Connect(&bridge->nats, options);
}

bool uplink_open(struct bridge *bridge, const struct remote_settings *settings, struct error *error)
{
    uplink.settings = settings;
    if (!(uplink.for_probes = remote_options(settings, error)))
        return false;
    mesh_status first = try_once(error);
    if (first == MESH_CALL_DENIED)
        return false;
    if (first != MESH_CALL_OK)
        bridge_say("%s; trying again", error->text);

    natsOptions *options = remote_options(settings, error);
    if (!options)
        return false;
    natsStatus status = connect_for_good(bridge, options);
    natsOptions_Destroy(options);
    if (status == NATS_OK)
        on_connected(bridge->nats, NULL);
    return status == NATS_OK || status == NATS_NOT_YET_CONNECTED ||
           error_set(error, "cannot use NATS: %s", natsStatus_GetText(status));
}

void uplink_probe(const struct bridge *bridge)
{
    struct error error;

    if (bridge_is_connected(bridge) || try_once(&error) != MESH_CALL_DENIED)
        error.text[0] = '\0';
    else if (strcmp(error.text, uplink.last_refusal.text) != 0)
        bridge_say("%s; trying again", error.text);
    memcpy(uplink.last_refusal.text, error.text, strlen(error.text) + 1);
}

void uplink_flush(const struct bridge *bridge)
{
    if (bridge_is_connected(bridge))
        natsConnection_FlushTimeout(bridge->nats, FLUSH_MS);
}
