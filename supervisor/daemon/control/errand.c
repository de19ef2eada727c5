#include "daemon/control/errand.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_JOBS = 256
};

static bool abandon(struct request *request)
{
    ((struct errand *)request->work)->request = NULL;
    return true;
}

void errand_start(struct request *request, void (*on_scanned)(struct scan *))
{
    if (request->supervisor->host.disk.unfinished >= MOST_JOBS) {
        request_fail(request, MESHPB__STATUS__BUSY, "too much is waiting for the catalogs' disk");
        return;
    }

    struct errand *errand = malloc(sizeof *errand);
    if (!errand) {
        request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
        return;
    }
    *errand = (struct errand){.request = request, .command = request->command};
    memcpy(errand->name, request->name, sizeof errand->name);
    request->work = errand;
    request->abandon = abandon;
    loader_scan(&errand->scan, request->supervisor, on_scanned);
}

struct request *errand_end(struct errand *errand)
{
    struct request *request = errand->request;

    if (request)
        request->abandon = NULL;
    catalog_free(&errand->scan.catalog);
    free(errand);
    return request;
}

void errand_fail(struct errand *errand, Meshpb__Status status, const char *format, ...)
{
    char message[1280];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    struct request *request = errand_end(errand);
    if (request)
        request_fail(request, status, "%s", message);
}
