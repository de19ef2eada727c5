/*
 * Whether a cgroup is the supervisor's to manage. Nothing here changes one. Write access proves
 * nothing: root has it to all, and a user to those of all that user's units. So systemd or the
 * administrator must have delegated it, and no unrelated process may be in it.
 */
#ifndef PROCESS_DELEGATION_H
#define PROCESS_DELEGATION_H

#include "base/error.h"
#include "daemon/process/cgroup.h"

/* What a supervisor makes in a delegated cgroup is all under one name, which starts with this. */
#define DELEGATION_PREFIX "meshvisor."

/* Finds our own cgroup, if systemd has delegated it. It may wait a few seconds for systemd. */
bool delegation_find(char group[CGROUP_PATH_BYTES], struct error *error);

/* For one that the administrator has named. */
bool delegation_check(const char *group, struct error *error);

bool delegation_is_a_supervisors(const char *child);

#endif
