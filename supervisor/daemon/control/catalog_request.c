#include "daemon/control/catalog_request.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_JOBS = 256
};

static bool abandon(struct request *request)
{
    ((struct catalog_request *)request->work)->request = NULL;
    return true;
}

void catalog_request_start(struct request *request, void (*on_scanned)(struct scan *))
{
    if (request->supervisor->host.disk.unfinished >= MOST_JOBS) {
        request_fail(request, MESHPB__STATUS__BUSY, "too much is waiting for the catalogs' disk");
        return;
    }

    struct catalog_request *catalog_request = malloc(sizeof *catalog_request);
    if (!catalog_request) {
        request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
        return;
    }
    *catalog_request = (struct catalog_request){.request = request, .command = request->command};
    memcpy(catalog_request->name, request->name, sizeof catalog_request->name);
    request_set_work(request, catalog_request, abandon);
    loader_scan(&catalog_request->scan, request->supervisor, on_scanned);
}

struct request *catalog_request_end(struct catalog_request *catalog_request)
{
    struct request *request = catalog_request->request;

    if (request)
        request_set_work(request, NULL, NULL);
    catalog_free(&catalog_request->scan.catalog);
    free(catalog_request);
    return request;
}

void catalog_request_fail(struct catalog_request *catalog_request, Meshpb__Status status,
                          const char *format, ...)
{
    char message[1280];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    struct request *request = catalog_request_end(catalog_request);
    if (request)
        request_fail(request, status, "%s", message);
}
