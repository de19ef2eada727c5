/* What the end of a process means for the calls that it held. */
#ifndef CALLS_DEATH_H
#define CALLS_DEATH_H

#include "abi/task_file.h"
#include "daemon/calls/call.h"

enum blame {
    BLAME_NODES,   /* those that the process recorded, or all if it recorded none */
    BLAME_OVERDUE, /* we killed it for the calls that passed task_ms */
    BLAME_ANYONE,  /* we killed it for damage: each call uses a try, and none is `crashed` */
    BLAME_NOBODY,  /* we killed it for a reason that is no call's doing */
};

struct death {
    uint32_t first_node, node_count;
    bool is_last; /* no other process of the program runs nodes */
    enum blame blame;
    uint64_t blamed[TASK_FILE_NODES / 64]; /* our copy of what the process recorded */
    uint32_t retries;                      /* the manifest's, or 0 if the program is stopping */
    const char *message;
    const struct crash *crash; /* NULL if it was not one */
};

/* The call that a process died on. */
struct culprit {
    enum call_kind kind;
    uint32_t ticket, op, arg;
    uint64_t item;           /* of a job */
    const struct page *page; /* NULL if it was on the ring */

    /* See culprit.h. */
    uint64_t seed;
    uint32_t len;
    const uint8_t *body; /* if this is NULL, the request is at `area_off` in the task file */
    uint64_t area_off;
    bool result_only;
};

/* A negative node is one that has no number, in a plain worker. */
bool death_took(const struct death *death, int node);

/* Whether the call that a node held may be the cause. */
bool death_blames(const struct death *death, int node, bool overdue);

/* Whether a call runs again. One that is blamed uses a try for it. */
bool death_allows_retry(const struct death *death, bool blamed, uint32_t *tries);

struct verdict death_verdict(const struct death *death, bool blamed);

#endif
