/*
 * A loaded program. It joins its crews' decisions to processes, calls and the mailbox.
 *
 * Events only change state and set `touched`. The supervisor then calls program_step, just before
 * the loop sleeps, so nothing here is ever entered twice.
 */
#ifndef PROGRAM_PROGRAM_H
#define PROGRAM_PROGRAM_H

#include "daemon/calls/policy.h"
#include "daemon/program/upgrade.h"

/* Work on the view that no node may overlap. Its owner keeps it until it is run or withdrawn. */
struct quiet_work {
    void (*run)(struct quiet_work *work, struct program *program);
    TAILQ_ENTRY(quiet_work) link;
};

struct program {
    struct host *host;
    uint64_t number; /* of its load, which tells it from others that have had its slot */
    struct slot *slot;
    struct log *log;

    struct crew *crew;        /* of its current image */
    struct crew *other;       /* during an upgrade, the one that is coming or going; or NULL */
    struct crew *installed;   /* whichever of the two the slot describes */
    uint32_t workers_running; /* of both, between `run` and `halted` */
    struct upgrade upgrade;
    struct image *previous; /* for a rollback, or NULL */
    struct image *offered;  /* what the catalog held at the last load or upgrade that was decided */

    uint64_t view_id; /* changes whenever the view starts afresh */
    TAILQ_HEAD(, quiet_work) quiet_works;
    bool is_quieting;

    struct dispatch dispatch;
    struct policy policy;
    struct watchdog watchdog;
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
};

/* The mailbox must have room. It holds the image. */
struct program *program_load(struct host *host, struct image *image, struct error *error);

/* Only when it is stopped. */
void program_unload(struct program *program);

void program_step(struct program *program, uint64_t now);

/* Call it about once a second. */
void program_tick(struct program *program);

/* Applies one of the lifecycle's wishes, such as lifecycle_start. */
void program_wish(struct program *program, void (*wish)(struct lifecycle *));

/* Sets the number of nodes, until it is unloaded or its manifest's changes. Not in an upgrade. */
bool program_scale(struct program *program, uint32_t nodes, struct error *error);

/* Runs the work once every process has halted, and any upgrade is over. Calls wait meanwhile. */
void program_quiet(struct program *program, struct quiet_work *work);
void program_withdraw_quiet(struct program *program, struct quiet_work *work);

void program_renew_view_id(struct program *program);

const char *program_name(const struct program *program);
enum state program_state(const struct program *program);

/* Whether calls should wait for it; and if not, why it takes none. */
bool program_is_active(const struct program *program);
const char *program_why_inactive(const struct program *program);

/* Calls on task pages that have finished. */
uint64_t program_done_directly(const struct program *program);

#endif
