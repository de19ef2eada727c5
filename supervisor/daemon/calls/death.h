/* What the end of a process means for the calls that it held. */
#ifndef CALLS_DEATH_H
#define CALLS_DEATH_H

#include "abi/task_file.h"
#include "daemon/calls/call.h"

struct death {
    uint32_t first_node, node_count;
    uint64_t blamed[TASK_FILE_NODES / 64]; /* our copy of what the process recorded */
    bool blameless;                        /* we ended it for a reason that is no call's doing */
    const char *message;
    const struct crash *crash; /* NULL if it was not one */
};

/* A negative node is one that has no number, in a plain worker. */
bool death_took(const struct death *death, int node);

/* Whether the call that a node held is `crashed`, and not merely `interrupted`. */
bool death_blames(const struct death *death, int node);

struct verdict death_verdict(const struct death *death, int node);

#endif
