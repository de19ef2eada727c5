/*
 * Upgrades and rollbacks: what a handover's decisions mean for the slot, the calls and the images.
 *
 * One runs at a time. A later one calls off the one before it, if that is not yet decided.
 *
 * One waits for its probe first (probe.h), and is on trial afterwards (trial.h).
 *
 * The new image gets a second pool, and handover.h says when each process halts or runs. Callers
 * notice only a pause while both pools share a channel. If they cannot, callers withdraw their
 * queued pages, ask for the route and send them again. A relayed request that no longer fits comes
 * back with its bytes, as MOVED, for the same treatment.
 */
#ifndef PROGRAM_UPGRADE_H
#define PROGRAM_UPGRADE_H

#include "daemon/mailbox/swap.h"
#include "daemon/pool/pool.h"
#include "daemon/program/handover.h"

struct program;

struct attempt {
    uint64_t number; /* from 1; 0 if there is none */
    struct image *image;
    bool is_rollback; /* otherwise the image is the catalog's */
    bool is_undoing;  /* a rollback that we decided on, for the reason in `why_undone` */
    bool was_wanted;  /* the program, when this was asked for */
    bool has_failed_probe, has_lost_trial;
    bool has_said_why_slow;
};

struct upgrade {
    struct image *previous; /* for a rollback, or NULL: the last that answered, if any has */
    struct image *offered;  /* what the catalog held at the last load or upgrade that was decided */

    struct attempt queued, current;
    uint64_t attempts;
    struct handover handover;
    struct swap swap;

    uint64_t ended;     /* the latest attempt that is over */
    uint64_t successes; /* of the last 64, a bit at each one's number modulo that */
    uint64_t failures;

    /* Of the latest one that was decided. */
    Meshpb__Status status;
    struct error why;
    uint64_t crash_id;

    struct error why_undone;

    /* Of the latest probe that failed. */
    struct error probe_error;
    uint64_t probe_crash_id;
};

/*
 * Each returns the attempt's number. A rollback needs a previous image, or an upgrade to call off.
 */
uint64_t upgrade_to(struct program *program, struct image *image);
uint64_t upgrade_roll_back(struct program *program);

/* At a load, and with NULLs at an unload. It holds the images. */
void upgrade_set_images(struct program *program, struct image *previous, struct image *offered);

bool upgrade_can_roll_back(const struct program *program);
bool upgrade_succeeded(const struct program *program, uint64_t number);
bool upgrade_is_busy(const struct program *program);

/* What the catalog held when that was last acted on. */
struct image *upgrade_last_offer(const struct program *program);

/* For an upgrade that cannot even begin. */
void upgrade_refuse(struct program *program, const char *why);

/* The catalog is as it was at the last offer, so what was wrong with it since has been mended. */
void upgrade_forget_refusal(struct program *program);

/* The image whose probe an upgrade, or else the program's start, is waiting for; or NULL. */
struct image *upgrade_image_to_probe(const struct program *program);

/* What became of that. A failure has a reason, or a crash. */
void upgrade_pass_probe(struct program *program, struct image *image);
void upgrade_fail_probe(struct program *program, const struct image *image, const char *why,
                        const struct crash *crash);

/* Whether the program has given up, because its own image failed its probe. */
bool upgrade_is_barred_by_probe(const struct program *program);

/* Tells a failing upgrade its cause. */
void upgrade_note_crash(struct program *program, const struct crash *crash);

/* Call it about once a second. */
void upgrade_tick(struct program *program);

/* Call it before every one of the lifecycles' actions. */
void upgrade_step(struct program *program);

#endif
