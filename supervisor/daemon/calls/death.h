/* What the end of a process means for the calls that it held. */
#ifndef CALLS_DEATH_H
#define CALLS_DEATH_H

#include "daemon/calls/call.h"

enum blame {
    BLAME_NODES,   /* those that the process recorded, or all if it recorded none */
    BLAME_OVERDUE, /* we killed it for the calls that are overdue */
    BLAME_ANYONE,  /* we killed it for damage: each call uses a try, and none is `crashed` */
    BLAME_NOBODY,  /* we killed it for a reason that is no call's doing */
};

struct death {
    struct node_range nodes;
    bool is_last; /* no other process of the program runs nodes */
    enum blame blame;
    uint64_t blamed[TASK_FILE_NODES / 64]; /* our copy of what the process recorded */
    uint32_t retries;                      /* the manifest's, or 0 if the program is stopping */
    const char *message;
    const struct crash *crash; /* NULL if it was not one */
};

/* What becomes of one of those calls. */
struct fate {
    bool is_blamed;
    uint32_t retries;
    struct verdict verdict; /* unless it runs again */
};

/* Whether a call that it held may be the cause. */
bool death_blames(const struct death *death, const struct running_call *call);

struct fate death_fate(const struct death *death, const struct running_call *call);

/* Whether the call runs again. One that is blamed uses a try for it. */
bool fate_allows_retry(const struct fate *fate, uint32_t *tries);

#endif
