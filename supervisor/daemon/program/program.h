/*
 * A loaded program. It joins its pools' decisions to processes, calls and the mailbox.
 *
 * Events only change state and set `touched`. The supervisor then calls program_step, just before
 * the loop sleeps, so nothing here is ever entered twice.
 */
#ifndef PROGRAM_PROGRAM_H
#define PROGRAM_PROGRAM_H

#include "daemon/calls/policy.h"
#include "daemon/calls/watchdog.h"
#include "daemon/program/exclusive.h"
#include "daemon/program/persist.h"
#include "daemon/program/totals.h"
#include "daemon/program/upgrade.h"

struct program {
    struct host *host;
    uint64_t number; /* of its load, which tells it from others that have had its slot */
    struct slot *slot;
    struct log *log;

    struct pool *pool;        /* of its current image */
    struct pool *other;       /* during an upgrade, the one that is coming or going; or NULL */
    struct pool *installed;   /* whichever of the two the slot describes */
    uint32_t workers_running; /* of both, between `run` and `halted` */
    struct upgrade upgrade;
    struct image *previous; /* for a rollback, or NULL */
    struct image *offered;  /* what the catalog held at the last load or upgrade that was decided */

    uint64_t view_id; /* changes whenever the view starts afresh */
    struct exclusive exclusive;
    struct persist persist;

    struct dispatch dispatch;
    struct policy policy;
    struct watchdog watchdog;
    uint64_t longest_task_ms; /* of those that were running at the last step, or 0 */
    char longest_task[64];    /* which that is */
    uint64_t done_on_old_channels;
    uint64_t answered; /* callers' calls, as the lifecycle last heard */
    struct call init;

    bool touched, unloading;
    bool returns;           /* it is being unloaded only because the supervisor is stopping */
    bool awaits_catalog;    /* it was restored, and starts once we know that its image is current */
    uint64_t deadline;      /* for the next step */
    uint64_t last_progress; /* which paces the polling of plain workers */
    enum state reported;
    uint64_t reported_crashes;
    struct crashes crashes; /* of every image */
    struct totals totals;
};

/* The mailbox must have room. It holds the image. */
struct program *program_load(struct host *host, struct image *image, struct error *error);

/* Whether it is being unloaded and has stopped; and then, whether its producers have left too. */
bool program_is_leaving(const struct program *program);
bool program_can_unload(const struct program *program);

void program_unload(struct program *program);

void program_step(struct program *program, uint64_t now);

/* Call it about once a second. */
void program_tick(struct program *program);

/* Applies one of the lifecycle's wishes, such as lifecycle_start. */
void program_wish(struct program *program, void (*wish)(struct lifecycle *));

/* Sets the number of nodes, until it is unloaded or its manifest's changes. Not in an upgrade. */
bool program_scale(struct program *program, uint32_t nodes, struct error *error);

void program_renew_view_id(struct program *program);

const char *program_name(const struct program *program);
enum state program_state(const struct program *program);

/* Whether calls should wait for it; and if not, what they get. */
bool program_is_active(const struct program *program);
struct verdict program_refusal(const struct program *program);

struct paths program_paths(struct program *program);

/* Calls on task pages that have finished. */
uint64_t program_done_directly(const struct program *program);

#endif
