/*
 * Whether a program's image answers calls. One that has not yet is *on trial*, if there is one to
 * go back to that has. This only keeps the score: upgrade.c does the rollback.
 */
#ifndef PROGRAM_TRIAL_H
#define PROGRAM_TRIAL_H

#include "daemon/store/image.h"

enum {
    TRIAL_CRASHES = 20, /* of calls, with none answered OK */
    TRIAL_REJECTS = 16,
};

struct program;

/* Start from zero. */
struct trial {
    uint64_t seen_ok, seen_crashed; /* of the program's outcomes */
    uint64_t crashes;               /* since the last OK, or since the slot changed hands */

    /* The hashes of the latest images that lost theirs. */
    uint64_t rejects[TRIAL_REJECTS];
    size_t reject_count;
};

/*
 * Scores the calls since the last look. While two images may have been answering, an OK counts for
 * neither. So call it before the slot changes hands, too.
 */
void trial_look(struct program *program);

/* Another image is in the slot. */
void trial_begin(struct trial *trial);

bool trial_is_on(const struct program *program);

/* Whether the image in the slot has just lost. It is then a reject, and the count starts again. */
bool trial_concede(struct program *program);

void trial_reject(struct trial *trial, uint64_t hash);
bool trial_has_rejected(const struct trial *trial, const struct image *image);

#endif
