/*
 * A loaded program. It joins the lifecycle's decisions to processes, calls and the mailbox.
 *
 * Events only change state and set `touched`. The supervisor then calls program_step, just before
 * the loop sleeps, so nothing here is ever entered twice.
 */
#ifndef PROGRAM_PROGRAM_H
#define PROGRAM_PROGRAM_H

#include "daemon/calls/policy.h"
#include "daemon/calls/trim.h"
#include "daemon/mailbox/extension.h"
#include "daemon/program/host.h"
#include "daemon/program/lifecycle.h"
#include "daemon/store/image.h"

struct program {
    struct host *host;
    uint64_t number; /* of its load, which tells it from others that have had its slot */
    struct image *image;
    const struct manifest *manifest;
    struct slot *slot;
    struct log *log;
    struct extension extension;
    ev_io woken;
    size_t descriptors; /* booked */

    /* Member n has node n, or under thread isolation member 0 has them all. The last is the spare.
     */
    uint32_t nodes;
    enum {
        WORKERS_UNKNOWN,
        WORKERS_PLAIN,
        WORKERS_EXTENDED
    } workers_are;
    struct lifecycle lifecycle;
    struct worker **workers;  /* one for each of the lifecycle's members; NULL while that is down */
    uint32_t workers_running; /* between `run` and `halted` */

    struct dispatch dispatch;
    struct direct direct;
    struct policy policy;
    struct watchdog watchdog;
    struct trimmer trimmer;
    uint64_t answered; /* callers' calls, as the lifecycle last heard */
    struct call init;

    bool touched, unloading;
    uint64_t deadline;      /* for the next step */
    uint64_t last_progress; /* which paces the polling of plain workers */
    enum state reported;
    uint64_t reported_crashes;

    uint64_t spawns;
    struct crashes crashes;
};

/* The mailbox must have room. On success it owns the image. */
struct program *program_load(struct host *host, struct image *image, struct error *error);

/* Only when it is stopped. */
void program_unload(struct program *program);

void program_step(struct program *program, uint64_t now);

/* Call it about once a second. */
void program_tick(struct program *program);

/* Applies one of the lifecycle's wishes, such as lifecycle_start. */
void program_wish(struct program *program, void (*wish)(struct lifecycle *));

/* Sets the number of nodes, until the program is unloaded. A failure changes nothing. */
bool program_scale(struct program *program, uint32_t nodes, struct error *error);

/* Whether its requests travel on task pages, and whether its tasks can. */
bool program_pages_requests(const struct program *program);
bool program_takes_pages(const struct program *program);

/* The manifest's key that a plain worker cannot honour with this many nodes, or NULL. */
const char *program_needs_sdk_for(const struct program *program, uint32_t nodes);

/* Why it takes no calls, while it is not active. */
const char *program_why_inactive(const struct program *program);

#endif
