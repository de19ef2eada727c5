/* What `crashes` and `replay` share. */
#ifndef ADMIN_CRASHES_H
#define ADMIN_CRASHES_H

#include "admin/admin.h"
#include "proto/stored.pb-c.h"

/* A decimal number from 1. */
bool crashes_parse_id(const char *text, uint64_t *id);

/* One report, or with id 0 all. Returns an exit code; if that is 0, record_free the list. */
int crashes_fetch(struct invocation *in, uint64_t id, Meshpb__CrashList **list);

/* Why a report cannot be replayed, or NULL. */
const char *crashes_why_no_replay(const Meshpb__CrashReport *report);

#endif
