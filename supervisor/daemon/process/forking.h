/* Asks a template for a process. abi/forks.h has the protocol. */
#ifndef PROCESS_FORKING_H
#define PROCESS_FORKING_H

#include "abi/forks.h"
#include "daemon/process/limits.h"

enum {
    FORKING_DESCRIPTORS = FORK_CGROUP + 1 /* that a request holds while its cgroup is made */
};

/*
 * It borrows the request's pipes, and fails with errno. A template that has gone is no failure: the
 * status pipe then ends with nothing said, as it would if the template died a moment later.
 */
bool forking_ask(int template, const struct fork_request *request, const struct limits *limits,
                 const char *cgroup);

#endif
