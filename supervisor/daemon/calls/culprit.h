/* The whole input of the call that a process died on. Read it before the call gets its verdict. */
#ifndef CALLS_CULPRIT_H
#define CALLS_CULPRIT_H

#include "daemon/calls/running.h"

struct culprit {
    bool is_lost; /* its words cannot be true, or there was no memory to keep its request */
    uint64_t seed;
    uint32_t len;
    const uint8_t *body; /* if this is NULL, the request is at `area_off` in the file `fd` */
    int fd;
    uint64_t area_off;
    bool result_only;
    struct caller caller;
    uint64_t began; /* its task did no earlier than this */
};

struct culprit culprit_read(const struct running_call *call, struct paths paths);

#endif
