/*
 * The processes of one image, and what they share: a channel, scratch memory and limits. A program
 * has one pool, and a second during an upgrade. The pool knows its owner only by the events that it
 * reports.
 *
 * Each place for a process is a member of its lifecycle. Member n runs node n, or under thread
 * isolation member 0 runs them all. After those come two for templates, and last the standby.
 */
#ifndef POOL_POOL_H
#define POOL_POOL_H

#include "daemon/calls/channel.h"
#include "daemon/pool/host.h"
#include "daemon/pool/preload.h"
#include "daemon/process/limits.h"
#include "daemon/store/image.h"

enum {
    POOL_EXTRA_MEMBERS = PRELOAD_MEMBERS + 1,
    POOL_MOST_PROCESSES = TASK_FILE_NODES + POOL_EXTRA_MEMBERS,
};

struct worker;

struct pool_events {
    void (*changed)(void *owner); /* the lifecycle, or shared memory, may have news */

    void (*halted)(struct worker *worker);          /* the owner calls worker_accept_halt */
    void (*ended)(struct worker *worker);           /* the owner calls worker_free, now or later */
    void (*failed_to_start)(struct worker *worker); /* the worker lasts only for this call */
};

/* Where a pool runs. The slot and the log may be set later, with pool_attach. */
struct pool_home {
    struct host *host;
    struct slot *slot;
    struct log *log;
    const struct pool_events *events;
    void *owner;
};

struct pool {
    struct pool_home home;
    struct image *image;
    struct image *code; /* that its processes run: its first, since a sandbox knows no other */
    const struct manifest *manifest;
    struct channel *channel;
    uint32_t first_process; /* in the task file, which has words for two pools */
    struct segment scratch; /* never mapped here */
    size_t descriptors;     /* booked */
    struct limits limits;
    bool has_logged_limits;
    struct confinement *confinement; /* if it is sandboxed, or runs a command */

    uint32_t nodes;
    enum {
        WORKERS_UNKNOWN,
        WORKERS_PLAIN,
        WORKERS_EXTENDED /* built with our SDK */
    } workers_are;
    struct lifecycle lifecycle;
    struct preload preload;
    struct worker **workers; /* one for each of the lifecycle's members; NULL while that is down */

    uint64_t spawns, crashes;
    uint32_t last_exit; /* as P_EXIT */
};

/* It holds the image, and starts no process. `elder` is the pool that it is to replace, or NULL. */
struct pool *pool_open(struct pool_home home, struct image *image, uint32_t nodes,
                       struct view *view, const struct pool *elder, struct error *error);
void pool_attach(struct pool *pool, struct slot *slot, struct log *log);

/* Only when it has no process. */
void pool_close(struct pool *pool);

/* A failure changes nothing. */
bool pool_scale(struct pool *pool, uint32_t nodes, struct error *error);

/* Its processes go on, so the image must have the same code. Book first, since that can fail. */
bool pool_book_for(struct pool *pool, const struct image *image, uint32_t nodes,
                   struct error *error);
void pool_adopt_image(struct pool *pool, struct image *image);

/* What happened to its processes. A worker of NULL leaves the member empty. */
void pool_place(struct pool *pool, uint32_t member, struct worker *worker, bool is_new);
void pool_note_ready(struct pool *pool, uint32_t member, bool extended);
void pool_note_unforkable(struct pool *pool, uint32_t member, const char *why);
void pool_note_end(struct pool *pool, uint32_t member, int wait_status, bool crashed);

/* The template that new processes come from, or NULL. */
struct worker *pool_template(const struct pool *pool);

/* What the table entry says of it, beyond the manifest. */
struct slot_image pool_facts(const struct image *image, uint32_t nodes);

/* Writes its process id and counts to the slot. */
void pool_show(const struct pool *pool);

/* Says in the log which of its limits are in force, the first time only. */
void pool_log_limits(struct pool *pool);

/* Whether its requests travel on task pages, and whether its tasks can. */
bool pool_pages_requests(const struct pool *pool);
bool pool_takes_pages(const struct pool *pool);

/* The manifest's key that a plain worker cannot honour, or NULL. */
const char *pool_needs_sdk_for(const struct pool *pool);

static inline enum view_state pool_view_state(const struct pool *pool)
{
    return pool->lifecycle.view->state;
}

#endif
