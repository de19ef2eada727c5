/*
 * A loaded program. It joins the lifecycle's decisions to processes, calls and the mailbox.
 *
 * Events only change state and set `touched`. The supervisor then calls program_step, just before
 * the loop sleeps, so nothing here is ever entered twice.
 */
#ifndef PROGRAM_PROGRAM_H
#define PROGRAM_PROGRAM_H

#include "daemon/calls/policy.h"
#include "daemon/mailbox/extension.h"
#include "daemon/program/host.h"
#include "daemon/program/lifecycle.h"
#include "daemon/store/image.h"

struct program {
    struct host *host;
    struct image *image;
    const struct manifest *manifest;
    struct slot *slot;
    struct log *log;
    struct extension extension;
    ev_io woken;
    size_t descriptors; /* booked */

    struct lifecycle lifecycle;
    struct worker **workers;  /* one for each of the lifecycle's members; NULL while that is down */
    uint32_t workers_running; /* between `run` and `halted` */

    struct dispatch dispatch;
    struct policy policy;
    struct call init;

    bool touched, unloading;
    uint64_t deadline;      /* for the next step */
    uint64_t last_progress; /* which paces the polling of plain workers */
    enum state reported;

    uint64_t spawns, crashes;
    struct crash last_crash; /* if `crashes` is not 0 */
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

/* Why it takes no calls, while it is not active. */
const char *program_why_inactive(const struct program *program);

#endif
