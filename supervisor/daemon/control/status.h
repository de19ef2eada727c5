/* A program's status as a message, for the commands that send one. */
#ifndef CONTROL_STATUS_H
#define CONTROL_STATUS_H

#include "base/text.h"
#include "daemon/control/request.h"

/* A message, and everything that it points to. */
struct status_report {
    Meshpb__Program program;
    Meshpb__Crash crash;
    Meshpb__Group group;
    Meshpb__Calls calls;
    Meshpb__Value counters[MESH_COUNTERS], *counter_list[MESH_COUNTERS];
    Meshpb__Value fields[MESH_MAX_FIELDS], *field_list[MESH_MAX_FIELDS];
    Meshpb__Limit limits[LIMITS_KEYS], *limit_list[LIMITS_KEYS];
    char counter_names[MESH_COUNTERS][TEXT_ESCAPED_SIZE(MESH_NAME_MAX)];
    char folder[1024];
    int32_t pids[USAGE_MOST_PROCESSES];
};

/* The message lasts until the program next changes. */
Meshpb__Program *status_describe(struct status_report *report, const struct program *program,
                                 bool admin);

/* False for NULL. */
bool status_is_asked_for(const struct request *request, const struct program *program);

/* Calls `look` after those programs' next step, since nothing tells us when a ticket is claimed. */
void status_wait_for_step(struct request *request, void (*look)(struct request *));

#endif
