/*
 * Where a batch's inputs crashed or hung, grouped as `meshadm crashes` does. Each crash is fetched
 * from the supervisor's memory as it happens, so the counts need no stored report.
 */
#ifndef ADMIN_MAP_CRASH_SUMMARY_H
#define ADMIN_MAP_CRASH_SUMMARY_H

#include "admin/admin.h"
#include "admin/crash_groups.h"

struct map_crash_summary {
    struct crash_groups groups;
    uint64_t last_id, missed;
    bool is_off; /* the crashes are on other machines, or we may not see them */
};

void map_crash_summary_init(struct map_crash_summary *summary, const struct invocation *in);

/* For every verdict. */
void map_crash_summary_note(struct map_crash_summary *summary, struct invocation *in,
                            const mesh_reply *call);

/* Prints it on standard error, and frees it. `has_reports` says whether the ids are of any use. */
void map_crash_summary_end(struct map_crash_summary *summary, const char *name, bool has_reports);

#endif
