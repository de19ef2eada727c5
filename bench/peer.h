/*
 * One way to carry a call to a server and back: meshvisor's, or a peer's.
 *
 * A row uses each at most once, in its own process, so each file keeps its state in statics. No
 * wait has a timeout, which would cost some sides more than others; the keeper limits the row.
 */
#ifndef BENCH_PEER_H
#define BENCH_PEER_H

#include "bench/payload.h"

#include <sys/types.h>

enum {
    PEER_MAX_IN_FLIGHT = 64
};

struct work {
    size_t len;      /* of a request */
    unsigned nodes;  /* ours; a peer always has one server */
    bool pipelined;  /* PEER_MAX_IN_FLIGHT calls at a time, all small */
    unsigned gap_ms; /* from one call to the next, or 0 */
};

struct peer {
    const char *name;

    /* Starts the server. It must start no thread here, since later peers still have to fork. */
    pid_t (*start)(const struct work *work);
    void (*connect)(const struct work *work);

    /* Both return the transport's own id for the call, or 0 if it has none. */
    uint64_t (*send)(uint64_t serial, size_t len);
    uint64_t (*receive)(struct answer *answer);

    /* Optional: both at once, where the transport has a call for that. */
    void (*call)(uint64_t serial, size_t len, struct answer *answer);
};

extern const struct peer peer_ring, peer_zmq;

#endif
