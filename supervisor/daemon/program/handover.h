/*
 * The decisions of an upgrade: when each old process halts, when each new one runs, and when to go
 * back. Like the two lifecycles that it steers, it does no I/O.
 *
 *     PREPARING -> DRAINING -> PROVING -> CLEARING -> OVER       all at once
 *     PREPARING -> ROLLING  -> PROVING                           node by node
 *     any of those four -> RETREATING -> CLEARING
 *
 * Old processes wait at READY until the end, so going back starts none.
 */
#ifndef PROGRAM_HANDOVER_H
#define PROGRAM_HANDOVER_H

#include "daemon/pool/lifecycle.h"

enum handover_stage {
    HANDOVER_OVER,
    HANDOVER_PREPARING,  /* the new processes get ready, and the old ones serve */
    HANDOVER_DRAINING,   /* the old ones finish their tasks */
    HANDOVER_ROLLING,    /* one active member at a time changes hands */
    HANDOVER_PROVING,    /* the new ones come online, and run any OP_INIT */
    HANDOVER_RETREATING, /* it has failed, and the new ones are halting */
    HANDOVER_CLEARING,   /* whichever lost are exiting */
};

enum handover_action {
    HANDOVER_WAIT,
    HANDOVER_INSTALL, /* put the new image in the slot */
    HANDOVER_COMMIT,
    HANDOVER_GIVE_UP, /* the new processes are on their way out */
    HANDOVER_REVERT,  /* none of them runs; put the old image back, if it had left */
    HANDOVER_CLEAR,   /* the losers have gone */
};

struct handover {
    struct lifecycle *old, *next;
    bool keeps_view, may_roll;

    enum handover_stage stage;
    bool proves; /* a program that is not wanted gets its new image untried */
    bool called_off, committed, rolled;
    uint32_t members_left; /* to roll */
    uint64_t old_stops;    /* as the retreat began */
};

/* The new lifecycle is fresh. Only pools that keep their view may roll. */
void handover_begin(struct handover *handover, struct lifecycle *old, struct lifecycle *next,
                    bool keeps_view, bool may_roll);

/* Call it before every lifecycle_next, until it says to wait. */
enum handover_action handover_next(struct handover *handover);

void handover_call_off(struct handover *handover);

/* Whether it has yet to succeed or fail. */
bool handover_undecided(const struct handover *handover);

/* Whether the new processes may be handed calls before the commit. */
bool handover_new_serves(const struct handover *handover);

#endif
