/* Asks a template for a process. abi/forks.h has the protocol. */
#ifndef PROCESS_FORKING_H
#define PROCESS_FORKING_H

#include "abi/forks.h"
#include "daemon/process/confinement.h"
#include "daemon/process/limits.h"

enum {
    FORKING_DESCRIPTORS = FORK_CGROUP + 1 /* that a request holds while it is prepared */
};

/* What the fork is to be put in. */
struct fork_bounds {
    const struct limits *limits;
    const char *cgroup;              /* or "" */
    struct confinement *confinement; /* or NULL */
    uint64_t home, templates_home;
};

/*
 * It borrows the request's descriptors, and fails with errno. A template that has gone is no
 * failure: the status pipe then ends with nothing said, as it would if the template died a moment
 * later.
 */
bool forking_ask(int template, const struct fork_request *request,
                 const struct fork_bounds *bounds);

#endif
