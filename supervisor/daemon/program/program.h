/*
 * A loaded program: its slot, its pools and its calls.
 *
 * Anyone may read the struct. A member that is itself a struct is changed only by the module of its
 * type, and the rest only by the functions below. step.c drives them all.
 */
#ifndef PROGRAM_PROGRAM_H
#define PROGRAM_PROGRAM_H

#include "daemon/calls/policy.h"
#include "daemon/calls/watchdog.h"
#include "daemon/pool/worker.h"
#include "daemon/program/group.h"
#include "daemon/program/persist.h"
#include "daemon/program/rest.h"
#include "daemon/program/totals.h"
#include "daemon/program/trial.h"
#include "daemon/program/upgrade.h"
#include "daemon/program/workers.h"

struct program {
    struct host *host;
    struct membership *group; /* the machine's, whether or not this is the lockstep program */
    uint64_t number;          /* of its load, which tells it from others that have had its slot */
    struct slot *slot;
    struct log *log;
    bool is_stand_in; /* see probe.h */

    struct pool *pool;      /* of its current image */
    struct pool *other;     /* during an upgrade, the one that is coming or going; or NULL */
    struct pool *installed; /* whichever of the two the slot describes */
    struct workers workers;
    struct upgrade upgrade;
    struct trial trial;

    struct view views[2]; /* one for each pool */
    uint64_t view_id;     /* changes whenever the view starts afresh */
    struct exclusive exclusive;
    struct persist persist;

    struct dispatch dispatch;
    struct policy policy;
    struct watchdog watchdog;
    struct call init;
    uint64_t done_on_old_channels, spawns_of_old_pools;

    bool touched, unloading;
    bool returns;        /* it is being unloaded only because the supervisor is stopping */
    bool awaits_catalog; /* it was restored, and starts once we know that its image is current */
    uint64_t deadline;   /* for the next step */
    struct rest rest;
    enum state reported;
    uint64_t reported_crashes;
    struct crashes crashes; /* of every image */
    struct outcomes outcomes;
    struct totals totals;
};

/* For step.c. One that is not in the host's mailbox is a stand-in. */
struct program *program_open(struct host *host, struct mailbox *mailbox, struct membership *group,
                             struct image *image, const struct pool_events *events,
                             struct error *error);
void program_close(struct program *program);
void program_begin_step(struct program *program);
void program_step_by(struct program *program, uint64_t deadline);
void program_show_state(struct program *program); /* in the slot and the log */

/* Asks for a step before the loop next sleeps. */
void program_touch(struct program *program);

/* What an administrator wants. `wish` is one of the lifecycle's, such as lifecycle_start. */
void program_wish(struct program *program, void (*wish)(struct lifecycle *));
void program_wish_unload(struct program *program, bool for_shutdown);
void program_await_catalog(struct program *program, bool awaits);

/* Sets the number of nodes, until it is unloaded or its manifest's changes. Not in an upgrade. */
bool program_scale(struct program *program, uint32_t nodes, struct error *error);

/* The stages of an upgrade. The first makes `other`, and the last closes it. */
bool program_open_other(struct program *program, struct image *image, uint32_t nodes,
                        struct error *error);
void program_install(struct program *program, struct pool *pool);
void program_switch_pools(struct program *program);
void program_close_other(struct program *program);

void program_renew_view_id(struct program *program);
void program_restore_view_id(struct program *program, uint64_t view_id);
void program_mend_channel(const struct program *program, const struct pool *pool);

const char *program_name(const struct program *program);
enum state program_state(const struct program *program);

/* Whether it is being unloaded, and has stopped. */
bool program_is_leaving(const struct program *program);

/* Whether calls should wait for it, what direct callers find, and what a call gets if not. */
bool program_is_active(const struct program *program);
enum gate program_gate(const struct program *program);
struct verdict program_refusal(const struct program *program);

struct paths program_paths(struct program *program);

/* Brings `outcomes` up to date. */
void program_gather(const struct program *program);

/* Calls on task pages that have finished. */
uint64_t program_done_directly(const struct program *program);

/* Goes through the processes of both pools, but for the unborn. Start *cursor at 0. NULL after the
 * last. */
struct worker *program_next_worker(const struct program *program, uint32_t *cursor);

static inline struct program *program_of(const struct worker *worker)
{
    return worker->pool->home.owner;
}

#endif
