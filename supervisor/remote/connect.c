#include "remote/connect.h"

#include "abi/clock.h"
#include "remote/creds.h"
#include "remote/watchdog.h"

#include <inttypes.h>
#include <stdatomic.h>

#define GLANCE_NS (10 * NS_PER_MS)

enum {
    MOST_SIGNATURES = 8, /* one in 256 is of no use */
    RETRY_MS = 100,
    RETRY_TLS_MS = 1000 /* after a handshake that failed, which is dear to the server */
};

static bool is_refusal(natsStatus status)
{
    return status == NATS_CONNECTION_AUTH_FAILED || status == NATS_NOT_PERMITTED ||
           status == NATS_SSL_ERROR || status == NATS_SECURE_CONNECTION_WANTED ||
           status == NATS_SECURE_CONNECTION_REQUIRED;
}

static const char *reason_for(natsStatus status)
{
    if (status == NATS_SECURE_CONNECTION_WANTED)
        return "it does not require TLS; give it a certificate and no allow_non_tls, since "
               "libnats 3.4 cannot use TLS where that is optional";
    /* The first is for what the server or the credentials file had to say. */
    return status == NATS_ERR || is_refusal(status) ? remote_reason(status)
                                                    : natsStatus_GetText(status);
}

/* Why the attempt that this thread has just made failed. */
static mesh_status explain(const struct remote_connection *connection, natsStatus status,
                           struct error *error)
{
    bool has_stalled = watchdog_hang_ups() != connection->hang_ups;

    if (is_refusal(status) && !has_stalled) {
        error_set(error, "cannot sign in to the NATS server at %s: %s", connection->url,
                  reason_for(status));
        return MESH_CALL_DENIED;
    }
    error_set(error, "cannot reach the NATS server at %s: %s", connection->url,
              has_stalled ? "it stopped answering as we signed in" : reason_for(status));
    return MESH_CALL_DISCONNECTED;
}

static void change(struct remote_connection *connection, enum remote_state state)
{
    connection->state = state;
    connection->on_change(connection, state, NULL);
}

static void on_lost(natsConnection *nats, void *connection)
{
    (void)nats;
    change(connection, REMOTE_AWAY);
}

static void on_back(natsConnection *nats, void *connection)
{
    watchdog_note_sign_in(nats);
    change(connection, REMOTE_UP);
}

static void on_closed(natsConnection *nats, void *connection)
{
    (void)nats;
    change(connection, REMOTE_CLOSED);
}

/* The thread that makes the attempts calls it between them, and nothing else hears why they fail.
 */
static int64_t choose_delay(natsConnection *nats, int attempts, void *argument)
{
    struct remote_connection *connection = argument;
    const char *unused;
    natsStatus status = natsConnection_GetLastError(nats, &unused);
    struct error error;

    (void)attempts;
    if (explain(connection, status, &error) == MESH_CALL_DENIED)
        connection->on_change(connection, REMOTE_AWAY, error.text);
    connection->hang_ups = watchdog_hang_ups();
    /* A little more, so that not every machine comes back at once. */
    return (status == NATS_SSL_ERROR ? RETRY_TLS_MS : RETRY_MS) + (int64_t)(clock_now() % RETRY_MS);
}

static void set_reconnecting(natsOptions *options, struct remote_connection *connection)
{
    natsOptions_SetAllowReconnect(options, connection->on_change != NULL);
    if (!connection->on_change)
        return;
    natsOptions_SetMaxReconnect(options, -1);
    natsOptions_SetCustomReconnectDelay(options, choose_delay, connection);
    natsOptions_SetDisconnectedCB(options, on_lost, connection);
    natsOptions_SetReconnectedCB(options, on_back, connection);
    natsOptions_SetClosedCB(options, on_closed, connection);
}

static natsStatus attempt(struct remote_connection *connection, natsOptions *options)
{
    for (int signatures = 1;; signatures++) {
        unsigned given_up = creds_given_up();

        connection->hang_ups = watchdog_hang_ups();
        natsStatus status = natsConnection_Connect(&connection->nats, options);
        if (status == NATS_OK || creds_given_up() == given_up || signatures == MOST_SIGNATURES)
            return status;
    }
}

mesh_status remote_connect(struct remote_connection *connection, natsOptions *options,
                           struct error *error)
{
    enum remote_state fresh = REMOTE_NEW;

    if (!watchdog_start(error))
        return MESH_CALL_FAILED;
    set_reconnecting(options, connection);
    natsStatus status = attempt(connection, options);
    if (status != NATS_OK)
        return explain(connection, status, error);
    watchdog_note_sign_in(connection->nats);
    /* It may have been lost already. */
    atomic_compare_exchange_strong(&connection->state, &fresh, REMOTE_UP);
    return MESH_CALL_OK;
}

/* It is the reader that ends a flush, and libnats tells of a loss only once the reader has gone. */
static bool has_reader_moved_on(const struct remote_connection *connection)
{
    if (natsConnection_Status(connection->nats) == NATS_CONN_STATUS_CONNECTED)
        return natsConnection_Flush(connection->nats) == NATS_OK;
    return connection->state != REMOTE_UP;
}

void remote_unsubscribe(const struct remote_connection *connection, natsSubscription *subscription)
{
    if (!subscription)
        return;
    natsSubscription_Unsubscribe(subscription);
    while (!has_reader_moved_on(connection))
        clock_sleep(GLANCE_NS);
    natsSubscription_Destroy(subscription);
}

bool remote_too_large(natsConnection *nats, const char *what, struct error *error)
{
    return error_set(error,
                     "%s, with its headers, is larger than the NATS server's limit of %" PRId64
                     " bytes (max_payload)",
                     what, natsConnection_GetMaxPayload(nats));
}
