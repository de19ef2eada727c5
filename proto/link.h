/*
 * The client's end of the control socket, for libmesh-client and our tools. Not installed.
 *
 * Deadlines are on the monotonic clock. Whatever fails leaves a message in `error`.
 */
#ifndef PROTO_LINK_H
#define PROTO_LINK_H

#include "abi/clock.h"
#include "proto/address.h"
#include "proto/frame.h"

/*
 * The supervisor keeps a request's deadline, since only it can say whether the work started. We
 * wait this much longer for it to say so.
 */
#define LINK_GRACE_NS (500 * NS_PER_MS)

static inline uint64_t link_with_grace(uint64_t deadline)
{
    return deadline == CLOCK_NEVER ? deadline : deadline + LINK_GRACE_NS;
}

/* A task's limit as a request or a page has it, where 0 is none. None is timed to under 1 ms. */
static inline uint32_t link_limit(int limit_ms)
{
    return limit_ms < 0 ? 0 : (uint32_t)limit_ms + (limit_ms == 0);
}

/* Start from LINK_CLOSED. */
struct link {
    int fd;
    char path[sizeof((struct sockaddr_un){0}.sun_path)]; /* of the last socket that was tried */
    uint64_t last_id;
    bool broken; /* it is of no more use, but stays open until its owner closes it */
    bool sent;   /* whether requests that have no reply may have been acted on */

    uint8_t *in;
    size_t in_start, in_end, in_capacity;

    /* The end of a frame that could not wait, and any behind it. They go before all others. */
    uint8_t *backlog;
    size_t backlog_len;

    /* The last reply. It lasts until the link is next used. */
    Meshpb__Reply *reply;
    const uint8_t *payload;
    size_t payload_len;
    struct frame_files passed; /* with a reply; the link's until `count` is lowered */

    Meshpb__Status refusal; /* with which the supervisor hung up, or OK */
    char error[512];
};

#define LINK_CLOSED ((struct link){.fd = -1})

/* `path` may be NULL, for the usual search. Returns OK, DENIED, DISCONNECTED or TIMED_OUT. */
Meshpb__Status mesh_link_open(struct link *link, const char *path, uint64_t deadline);

/* False if it is closed or broken, or the supervisor has hung up. */
bool mesh_link_alive(const struct link *link);

/* Gives the request its id. False if it did not leave whole: receiving then finds out why. */
bool mesh_link_send(struct link *link, Meshpb__Request *request, const void *payload,
                    size_t payload_len, uint64_t deadline);

/*
 * For a link that other requests are waiting on. To break off in mid-frame would end those too, so
 * a request that is late leaves the link sound: either none of it goes, or all of it in the end.
 */
enum link_offer {
    LINK_SENT,
    LINK_BACKLOGGED,
    LINK_NOT_SENT /* it is late, or the link is broken */
};

enum link_offer mesh_link_offer(struct link *link, Meshpb__Request *request, const void *payload,
                                size_t payload_len, uint64_t deadline);

/* Adds a request without a payload to the backlog. */
void mesh_link_post(struct link *link, Meshpb__Request *request);

/* True if no backlog is left by then. */
bool mesh_link_flush(struct link *link, uint64_t until);

/*
 * Waits for the reply to any request. OK means that link->reply holds one, whatever that says.
 * After anything else but TIMED_OUT the link is broken.
 */
Meshpb__Status mesh_link_receive(struct link *link, uint64_t deadline);

/* Both, passing over the late replies to earlier requests. */
Meshpb__Status mesh_link_ask(struct link *link, Meshpb__Request *request, const void *payload,
                             size_t payload_len, uint64_t deadline);

/* Opens it, and asks about a program with a command that takes nothing else. */
Meshpb__Status mesh_link_open_and_ask(struct link *link, const char *path, Meshpb__Command command,
                                      const char *program, uint64_t deadline);

void mesh_link_close_passed(struct link *link);

/* Keeps `path`, `refusal` and `error`. */
void mesh_link_close(struct link *link);

#endif
