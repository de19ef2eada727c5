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

/* A poller gives up after this many looks in vain, which take longer than any row may. */
#define PEER_MAX_LOOKS (UINT64_C(1) << 40)

struct work {
    size_t len;      /* of a request */
    unsigned nodes;  /* ours; a peer always has one server */
    bool pipelined;  /* PEER_MAX_IN_FLIGHT calls at a time, all small */
    unsigned gap_ms; /* from one call to the next, or 0 */
};

struct peer {
    const char *name;
    bool polls; /* its server never sleeps, and so is paused between its turns */

    /* Starts the server. It must start no thread here, since later peers still have to fork. */
    pid_t (*start)(const struct work *work);
    void (*connect)(const struct work *work); /* optional */

    /* Both return the transport's own id for the call, or 0 if it has none. */
    uint64_t (*send)(uint64_t serial, size_t len);
    uint64_t (*receive)(struct answer *answer);

    /* Optional: both at once, where the transport has a call for that. */
    void (*call)(uint64_t serial, size_t len, struct answer *answer);

    /* In place of those three, for a caller in another process: as batch_run(). */
    uint64_t (*batch)(size_t calls, double *each_ns);

    /* Optional: that process, if it is not under the server. Its CPU time counts too. */
    pid_t (*helper)(void);
};

extern const struct peer peer_ring, peer_direct, peer_sandboxed, peer_python;
extern const struct peer peer_other_version; /* with --against */
extern const struct peer peer_floor, peer_iceoryx, peer_pool, peer_socket, peer_zmq;
extern const struct peer peer_echo, peer_group, peer_remote; /* after network_start */

/* False, having said why, if the Python row cannot run. */
bool peer_python_usable(void);
const char *peer_python_name(void); /* of the interpreter */

#endif
