/* What all programs share. The supervisor owns it. */
#ifndef POOL_HOST_H
#define POOL_HOST_H

#include "base/descriptors.h"
#include "daemon/crash/reports.h"
#include "daemon/mailbox/mailbox.h"
#include "daemon/process/reaper.h"
#include "daemon/process/subtree.h"
#include "daemon/program/group.h"
#include "daemon/store/state.h"

struct host {
    struct ev_loop *loop;
    struct descriptors descriptors;
    struct mailbox mailbox;
    struct reaper reaper;
    struct subtree cgroups;
    struct logs logs;
    struct job_thread disk; /* for catalogs and images */
    struct state_file state;
    const char *views; /* the folder of those that persist */
    struct membership group;
    ev_timer late_mend;
    struct reports reports;
    const struct replay *replay; /* NULL but in a supervisor that runs one */
    uint64_t loads, unloads;
    uint64_t changes; /* rises whenever what is loaded and wanted may have changed */
    uint64_t seeds;
};

/* Mends the mailbox, and says so if it had to. */
void host_mend(struct host *host);

/* After a worker's end: at once if its replacement needs that, and otherwise a moment later. */
void host_mend_after(struct host *host, struct slot *slot);

#endif
