/* A request's trip to the catalogs. A lane cannot be called off, so it may outlive its request. */
#ifndef CONTROL_ERRAND_H
#define CONTROL_ERRAND_H

#include "daemon/control/request.h"
#include "daemon/program/loader.h"

struct errand {
    struct request *request; /* NULL once that is gone */
    Meshpb__Command command;
    char name[REQUEST_NAME_SIZE];
    struct scan scan;
    struct fetch fetch;
};

/* Reads the catalogs. The callback, or a later one, ends the errand. */
void errand_start(struct request *request, void (*on_scanned)(struct scan *));

/* Returns the request, which may be NULL, and which no longer knows of the errand. */
struct request *errand_end(struct errand *errand);

/* Ends it, and replies. */
void errand_fail(struct errand *errand, Meshpb__Status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
