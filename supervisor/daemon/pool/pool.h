/*
 * The processes of one image. A program has one pool, and a second during an upgrade.
 *
 * Member n has node n, or under thread isolation member 0 has them all. The last is the standby.
 */
#ifndef POOL_POOL_H
#define POOL_POOL_H

#include "daemon/calls/channel.h"
#include "daemon/pool/host.h"
#include "daemon/pool/lifecycle.h"
#include "daemon/process/limits.h"
#include "daemon/store/image.h"

struct pool {
    struct program *program;
    struct image *image;
    const struct manifest *manifest;
    struct channel *channel;
    uint32_t first_process; /* in the task file, which has words for two pools */
    struct segment scratch; /* never mapped here */
    size_t descriptors;     /* booked */
    struct limits limits;
    bool has_logged_limits;

    uint32_t nodes;
    enum {
        WORKERS_UNKNOWN,
        WORKERS_PLAIN,
        WORKERS_EXTENDED
    } workers_are;
    struct lifecycle lifecycle;
    struct worker **workers; /* one for each of the lifecycle's members; NULL while that is down */

    uint64_t spawns, crashes;
    uint32_t last_exit; /* as P_EXIT */
};

/* It holds the image, and starts no process. `elder` is the pool that it is to replace, or NULL. */
struct pool *pool_open(struct program *program, struct image *image, uint32_t nodes,
                       const struct pool *elder, struct error *error);

/* Only when it has no process. */
void pool_close(struct pool *pool);

/* A failure changes nothing. */
bool pool_scale(struct pool *pool, uint32_t nodes, struct error *error);

/* Its processes go on, so the image must have the same code. */
void pool_adopt_image(struct pool *pool, struct image *image);

/* What the table entry says of it, beyond the manifest. */
struct slot_image pool_facts(const struct image *image, uint32_t nodes);

/* Brings the slot's words up to date, if it is the program's current pool. */
void pool_show(const struct pool *pool);

/* Says in the log which of its limits are in force, the first time only. */
void pool_log_limits(struct pool *pool);

/* Rewrites the words of the task file that a new process reads first. */
void pool_mend(const struct pool *pool);

/* Whether its requests travel on task pages, and whether its tasks can. */
bool pool_pages_requests(const struct pool *pool);
bool pool_takes_pages(const struct pool *pool);

/* The manifest's key that a plain worker cannot honour, or NULL. */
const char *pool_needs_sdk_for(const struct pool *pool);

#endif
