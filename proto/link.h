/*
 * The client's end of the control socket, for libmesh-client and meshadm. Not installed.
 *
 * Deadlines are on the monotonic clock. Whatever fails leaves a message in `error`.
 */
#ifndef PROTO_LINK_H
#define PROTO_LINK_H

#include "proto/address.h"
#include "proto/frame.h"

/* Start from LINK_CLOSED. */
struct link {
    int fd;
    char path[sizeof((struct sockaddr_un){0}.sun_path)]; /* of the last socket that was tried */
    uint64_t last_id;
    bool sent; /* whether the last request left whole, and so may have been acted on */

    uint8_t *in;
    size_t in_start, in_end, in_capacity;

    /* The last reply. It lasts until the link is next used. */
    Meshpb__Reply *reply;
    const uint8_t *payload;
    size_t payload_len;

    char error[512];
};

#define LINK_CLOSED ((struct link){.fd = -1})

/* `path` may be NULL, for the usual search. Returns OK, DENIED, DISCONNECTED or TIMED_OUT. */
Meshpb__Status mesh_link_open(struct link *link, const char *path, uint64_t deadline);

/* False if it is closed, or the supervisor has hung up. */
bool mesh_link_alive(const struct link *link);

/*
 * Sends a request and waits for its reply. OK means that link->reply holds one, whatever that
 * says. After anything else the link is closed.
 */
Meshpb__Status mesh_link_ask(struct link *link, Meshpb__Request *request, const void *payload,
                             size_t payload_len, uint64_t deadline);

/* Keeps `path` and `error`. */
void mesh_link_close(struct link *link);

#endif
