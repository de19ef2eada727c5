/* Turns checked settings into a connection. No message from here holds a secret. */
#ifndef REMOTE_CONNECT_H
#define REMOTE_CONNECT_H

#include "remote/settings.h"

#include <mesh/client.h>
#include <nats/nats.h>

/* Reads the secrets. The caller may add to the options, and destroys them. NULL on failure. */
natsOptions *remote_options(const struct remote_settings *settings, struct error *error);

/* Tries once. Returns OK, DISCONNECTED if no server is there, or DENIED if sign-in or TLS fails. */
mesh_status remote_connect(natsConnection **nats, natsOptions *options,
                           const struct remote_settings *settings, struct error *error);

/* libnats's last words on this thread, less the place in its source that they start with. */
const char *remote_reason(natsStatus status);

/* Says that `what` is past the NATS server's limit, which it names, and returns false. */
bool remote_too_large(natsConnection *nats, const char *what, struct error *error);

#endif
