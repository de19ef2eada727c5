/* A counter's or a field's value, as status shows it. */
#ifndef ADMIN_STATUS_H
#define ADMIN_STATUS_H

#include "proto/control.pb-c.h"

#include <jansson.h>

enum {
    STATUS_VALUE_SIZE = 24
};

/* Returns `out`. */
const char *status_format_value(char out[STATUS_VALUE_SIZE], const Meshpb__Value *value);

json_t *status_value_json(const Meshpb__Value *value);

#endif
