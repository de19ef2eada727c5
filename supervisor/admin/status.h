/* What other commands show as status does. */
#ifndef ADMIN_STATUS_H
#define ADMIN_STATUS_H

#include "proto/control.pb-c.h"

#include <inttypes.h>
#include <jansson.h>

/* Of an upgrade, with a program's longest_task and longest_task_ms. */
#define STATUS_WAITS_FOR "waits for %s, which has run for %" PRIu64 " ms"

enum {
    STATUS_VALUE_SIZE = 24,
    STATUS_SLOW_TASK_MS = 1000 /* from when a task is worth a remark */
};

/* Returns `out`. */
const char *status_format_value(char out[STATUS_VALUE_SIZE], const Meshpb__Value *value);

json_t *status_value_json(const Meshpb__Value *value);

/* Of the calls of the last minute, such as "12%"; or "-" if there were none. */
const char *status_format_failing(char out[STATUS_VALUE_SIZE], const Meshpb__Program *program);

/* Of the last call that was not OK; or its verdict, for whoever may not see that. */
const char *status_failure_message(const Meshpb__Calls *calls);

#endif
