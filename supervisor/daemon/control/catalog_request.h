/* A request that waits for a scan of the catalogs. A scan cannot be stopped, and may outlive it. */
#ifndef CONTROL_CATALOG_REQUEST_H
#define CONTROL_CATALOG_REQUEST_H

#include "daemon/catalog/loader.h"
#include "daemon/control/request.h"

struct catalog_request {
    struct request *request; /* NULL once that is gone */
    Meshpb__Command command;
    char name[REQUEST_NAME_SIZE];
    struct scan scan;
    struct fetch fetch;
};

/* Reads the catalogs. The callback, or a later one, ends the catalog request. */
void catalog_request_start(struct request *request, void (*on_scanned)(struct scan *));

/* Returns the request, which may be NULL, and which no longer knows of the catalog request. */
struct request *catalog_request_end(struct catalog_request *pending);

/* Ends it, and replies. */
void catalog_request_fail(struct catalog_request *pending, Meshpb__Status status,
                          const char *format, ...) __attribute__((format(printf, 3, 4)));

#endif
