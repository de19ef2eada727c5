/*
 * The processes of one image. A program has one crew, and a second during an upgrade.
 *
 * Member n has node n, or under thread isolation member 0 has them all. The last is the spare.
 */
#ifndef PROGRAM_CREW_H
#define PROGRAM_CREW_H

#include "daemon/calls/channel.h"
#include "daemon/process/limits.h"
#include "daemon/program/host.h"
#include "daemon/program/lifecycle.h"
#include "daemon/store/image.h"

struct crew {
    struct program *program;
    struct image *image;
    const struct manifest *manifest;
    struct channel *channel;
    uint32_t first_process; /* in the task file, which has words for two crews */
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

/* It holds the image, and starts no process. `elder` is the crew that it is to replace, or NULL. */
struct crew *crew_open(struct program *program, struct image *image, uint32_t nodes,
                       const struct crew *elder, struct error *error);

/* Only when it has no process. */
void crew_close(struct crew *crew);

/* A failure changes nothing. */
bool crew_scale(struct crew *crew, uint32_t nodes, struct error *error);

/* Its processes go on, so the image must have the same code. */
void crew_adopt_image(struct crew *crew, struct image *image);

/* What the table entry says of it, beyond the manifest. */
struct slot_image crew_facts(const struct image *image, uint32_t nodes);

/* Brings the slot's words up to date, if it is the program's current crew. */
void crew_show(const struct crew *crew);

/* Says in the log which of its limits are in force, the first time only. */
void crew_log_limits(struct crew *crew);

/* Rewrites the words of the task file that a new process reads first. */
void crew_mend(const struct crew *crew);

/* Whether its requests travel on task pages, and whether its tasks can. */
bool crew_pages_requests(const struct crew *crew);
bool crew_takes_pages(const struct crew *crew);

/* The manifest's key that a plain worker cannot honour, or NULL. */
const char *crew_needs_sdk_for(const struct crew *crew);

#endif
