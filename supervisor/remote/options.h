/* Turns checked settings into libnats's options. No message from here holds a secret. */
#ifndef REMOTE_OPTIONS_H
#define REMOTE_OPTIONS_H

#include "remote/settings.h"

#include <nats/nats.h>

/* Reads the secrets. The caller may add to the options, and destroys them. NULL on failure. */
natsOptions *remote_options(const struct remote_settings *settings, struct error *error);

/* libnats's last words on this thread, less the place in its source that they start with. */
const char *remote_reason(natsStatus status);

#endif
