/*
 * A client's calls, in a fixed table so that making one allocates nothing.
 *
 * A call goes from `unused` to a transport's list, then to `ended`, then to the user. It belongs to
 * the owner of the list that it is in, and changes lists only through these functions.
 */
#ifndef CLIENT_CALL_H
#define CLIENT_CALL_H

#include "abi/causes.h"
#include "abi/quick_clock.h"
#include "client-sdk/lease.h"

/* Never a verdict: an upgrade has changed the program's route, and the call is sent again. */
#define CALL_MOVED ((mesh_status)MESHPB__STATUS__MOVED)

#define CALL_NO_MEMORY "out of memory for the reply"

/* What the user asked for. */
struct call_params {
    Meshpb__Command command; /* CALL, TASK or JOB */
    bool is_stream, yields;
    uint32_t op, arg;
    uint32_t limit_ms; /* for its task, or 0 */
    uint32_t tries;    /* that it had used when it last moved */
    uint64_t item, deadline;
    const void *bytes; /* the user's; once it is sent, in `page`; once it is sent back, `owned` */
    size_t len;
};

struct call {
    TAILQ_ENTRY(call) link;
    struct call_list *list;      /* the one that it is in */
    struct transport *transport; /* the last that was chosen for it */
    struct call_params params;
    mesh_reply reply;
    size_t payload_len;  /* a job's, which follows the reply's data */
    void *owned;         /* what the reply points to, unless that is a page or a constant */
    bool started_before; /* it moved after a try that crashed */
    uint32_t moves;

    /* The direct transport's. */
    struct leased_page *page;
    uint32_t number;
    uint64_t nudge_at, nudge_gap;
    struct stream_reader reader; /* its pieces go to the user before its verdict does */

    /* The relay's. */
    uint64_t request_id;
    bool asked_route; /* since it last moved: the request is for the route, and runs nothing */
};

TAILQ_HEAD(call_list, call);

struct call_table {
    struct call_list unused, moved, ended;
    uint64_t now; /* the last reading of the clock, which is too slow to read at every step */
    struct quick_clock clock;
    uint64_t last_id;
    size_t slots_made;
    struct call slots[LEASE_MAX_PAGES];
};

static inline uint64_t calls_read_clock(struct call_table *calls)
{
    return calls->now = clock_now();
}

/* A forked child may be in another time namespace. */
static inline void calls_reset_clock(struct call_table *calls)
{
    calls->clock = (struct quick_clock){0};
    calls_read_clock(calls);
}

/* For a new call. A wait uses the true clock, as the kernel does that ends it. */
static inline uint64_t calls_glance_at_clock(struct call_table *calls)
{
    return calls->now = quick_clock_now(&calls->clock, calls->now);
}

/* Not by way of a struct on the stack, whose copying would wait for every earlier store. */
static inline void call_empty_reply(mesh_reply *reply, uint64_t id)
{
    static const mesh_reply empty = {.data = (const uint8_t *)"", .message = "", .cause = ""};

    *reply = empty;
    reply->id = id;
}

static inline void call_move(struct call *call, struct call_list *list)
{
    if (call->list)
        TAILQ_REMOVE(call->list, call, link);
    if (list)
        TAILQ_INSERT_TAIL(list, call, link);
    call->list = list;
}

static inline bool call_has_piece(const struct call *call)
{
    return stream_has_piece(&call->reader.pieces);
}

void mesh_calls_init(struct call_table *calls);

/* NULL unless it is in flight, or has ended and not gone to the user. */
struct call *mesh_calls_find(struct call_table *calls, uint64_t id);

/* In a forked child: ends the calls whose replies are, or will be, in the parent's pages. */
void mesh_calls_disown(struct call_table *calls, const char *why);

/* There must be a free slot. The call is in no list, and its `params` are yet to be set. */
static inline struct call *mesh_call_new(struct call_table *calls)
{
    struct call *call = TAILQ_FIRST(&calls->unused);

    if (!call)
        call = &calls->slots[calls->slots_made++];
    call_move(call, NULL);
    call->payload_len = call->moves = 0;
    call->started_before = call->asked_route = false;
    call_empty_reply(&call->reply, ++calls->last_id);
    return call;
}

/* Forgets its verdict, except for whether it had started. */
void mesh_call_clear_reply(struct call *call);

/* Gives it a verdict without data, and puts it in `ended`, or in `moved` for CALL_MOVED. */
void mesh_call_end(struct call_table *calls, struct call *call, mesh_status status, bool started,
                   const char *format, ...) __attribute__((cold, format(printf, 5, 6)));
void mesh_call_recycle(struct call_table *calls, struct call *call);

#endif
