/*
 * Messages as libnats reads them from a server, which passes on any bytes as headers. The fuzzer
 * plays that server, on a loopback connection to itself.
 */
#ifndef FUZZ_WIRE_H
#define FUZZ_WIRE_H

#include "tests/fuzz/fuzz.h"

#include <nats/nats.h>

/* It is made on first use, and lasts as long as the process. */
natsConnection *wire_connection(void);

/*
 * Takes two bytes for the number that ends its subject, and one for its body's length. The rest is
 * its reply subject, a space, its headers and its body. NULL if libnats keeps it to itself.
 */
natsMsg *wire_receive(struct input *input);

#endif
