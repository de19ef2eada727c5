/*
 * What runs a batch's inputs, and enforces --timeout: calls.c on this machine, or nats.c on many.
 * The loop knows only this table, and the reply that comes from it.
 */
#ifndef ADMIN_MAP_RUNNER_H
#define ADMIN_MAP_RUNNER_H

#include "admin/admin.h"
#include "admin/map/inputs.h"

enum {
    MAP_MAX_FLIGHTS = MESH_CLIENT_MAX_CALLS,
    MAP_OPEN_MS = 10000,
};

struct map_reply {
    mesh_reply call;
    size_t payload_len; /* a job's, which follows its job_out record, the call's data */
    const char *file;   /* where the data went, or NULL */
    uint64_t file_hash; /* of that, if this batch wrote it; or 0 */
};

struct map_runner {
    /* Sets `self` and `request_limit`. After a failure there is nothing to close. */
    mesh_status (*open)(struct map_runner *runner, struct error *error);

    /* How many inputs can run at once just now. It may take a round trip. */
    size_t (*room)(struct map_runner *runner);

    /* Optional, and called as often as `room`. Anything but OK stops the batch. */
    mesh_status (*tend)(struct map_runner *runner, struct error *error);

    /*
     * Returns an id that gets one verdict; or 0 for "not until another has its own". Under
     * --out-dir, pieces may come before it.
     */
    uint64_t (*submit)(struct map_runner *runner, const struct map_input *input, const void *bytes,
                       size_t len);

    /* False if none came in time. What the reply points to lasts until the runner is next used. */
    bool (*next)(struct map_runner *runner, int wait_ms, struct map_reply *reply);

    /* Gives up a call that has had a piece, which then gets no verdict. */
    void (*cancel)(struct map_runner *runner, uint64_t id);

    /* To poll, once `next` with no wait has returned false. It may make the others slower. */
    int (*descriptor)(struct map_runner *runner);

    void (*close)(struct map_runner *runner);

    struct invocation *in;
    size_t request_limit;
    const char *too_large; /* what to say of an input past that, or NULL for the usual */
    void *self;
};

/* To be copied, and given `in`. */
extern const struct map_runner map_local_runner;
extern const struct map_runner map_nats_runner; /* only in builds with libnats */

/* Sends a command that takes only the program's name, over the invocation's link. */
mesh_status map_runner_ask(struct invocation *in, Meshpb__Command command, int32_t timeout_ms);

#endif
