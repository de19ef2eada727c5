#include "daemon/control/catalog_request.h"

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

    struct catalog_request *pending = malloc(sizeof *pending);
    if (!pending) {
        request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
        return;
    }
    *pending = (struct catalog_request){.request = request, .command = request->command};
    memcpy(pending->name, request->name, sizeof pending->name);
    request_set_work(request, pending, abandon);
    loader_scan(&pending->scan, request->supervisor, on_scanned);
}

struct request *catalog_request_end(struct catalog_request *pending)
{
    struct request *request = pending->request;

    if (request)
        request_set_work(request, NULL, NULL);
    catalog_free(&pending->scan.catalog);
    free(pending);
    return request;
}

void catalog_request_fail(struct catalog_request *pending, Meshpb__Status status,
                          const char *format, ...)
{
    char message[1280];

    TEXT_FORMAT_ARGUMENTS(message, format);
    struct request *request = catalog_request_end(pending);
    if (request)
        request_fail(request, status, "%s", message);
}
