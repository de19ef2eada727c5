/* Sends one call over and over, flat out or on a schedule, and times the answers. */
#ifndef ADMIN_LOAD_H
#define ADMIN_LOAD_H

#include "admin/histogram.h"

#include <mesh/client.h>

enum {
    LOAD_VERDICTS = MESH_CALL_DISCONNECTED + 1
};

struct load_plan {
    bool is_request;
    uint32_t op, arg;
    const void *bytes; /* the caller's */
    size_t len;
    int32_t timeout_ms;

    uint32_t rate; /* calls a second, or 0 for flat out */
    uint32_t in_flight;
    uint32_t count; /* or 0, to go by the duration */
    int32_t duration_ms;
};

/* Start from zero. */
struct load_result {
    uint64_t calls; /* that got a verdict */
    uint64_t verdicts[LOAD_VERDICTS];
    char first_message[LOAD_VERDICTS][512];
    struct histogram latency; /* in ns, of all calls but those that were refused */
    uint64_t elapsed_ns;
    uint64_t timer_late_ns; /* the worst, which no latency includes */
    uint64_t unsent;        /* were due, but the program was too far behind */
    uint64_t unanswered;    /* in flight when the run was cut short */
    bool cut_short;         /* by a signal, or by a refusal that every further call would get */
};

/* The client must have no call in flight. It has none afterwards, unless the run was cut short. */
void load_run(mesh_client *client, const struct load_plan *plan, struct load_result *result);

#endif
