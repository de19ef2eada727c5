/*
 * Signs in with a credentials file, which is read again each time, so that it can be renewed.
 *
 * libnats 3.4 leaves out a signature whose first byte is 0, and the server then refuses us. So we
 * do the signing, and give up such an attempt. The next has another nonce to sign.
 */
#ifndef REMOTE_CREDS_H
#define REMOTE_CREDS_H

#include "base/error.h"

#include <nats/nats.h>

/* Checks the file now, since later a mistake would pass for a missing server. `path` must last. */
bool creds_use(natsOptions *options, const char *path, struct error *error);

/* How many attempts this thread has given up because of their signatures. */
unsigned creds_given_up(void);

#endif
