/* Waits for calls to end, by whichever means suits the transports in use. It has no state. */
#ifndef CLIENT_WAIT_H
#define CLIENT_WAIT_H

#include "client-sdk/router.h"

/* Returns `wanted`, or any call if that is NULL, once it has ended; NULL after wait_ms. */
struct call *mesh_wait(struct router *router, struct call *wanted, int wait_ms);

#endif
