/*
 * A job that clears something away, and that nobody waits for. If it fails it is tried again, after
 * pauses that double, for about ten minutes.
 */
#ifndef BASE_CHORE_H
#define BASE_CHORE_H

#include "base/lane.h"

/* Embed it in what it works on, and set the first two members. */
struct chore {
    bool (*attempt)(struct chore *chore); /* on the lane's thread */
    void (*end)(struct chore *chore);     /* on the loop's, after the last attempt */

    struct job job;
    struct lane *lane;
    ev_timer pause;
    unsigned failures;
    bool succeeded;
};

void chore_start(struct chore *chore, struct lane *lane);

#endif
