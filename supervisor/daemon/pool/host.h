/* The services that all pools and programs share. The supervisor sets it up. */
#ifndef POOL_HOST_H
#define POOL_HOST_H

#include "abi/seed.h"
#include "base/descriptors.h"
#include "daemon/crash/reports.h"
#include "daemon/mailbox/mailbox.h"
#include "daemon/process/reaper.h"
#include "daemon/process/spawn.h"
#include "daemon/process/subtree.h"
#include "daemon/store/state.h"

/* How a supervisor that replays a crash starts its worker. */
struct replay_launch {
    struct manifest_list debugger; /* what goes before the executable; from malloc */
    struct spawn_terminal terminal;
    bool needs_shell; /* to give it its commands on descriptor 0, or to run it as a script */
};

struct host {
    struct ev_loop *loop;
    struct descriptors descriptors;
    struct mailbox mailbox;
    struct reaper reaper;
    struct subtree cgroups;
    struct confinement_site sandboxes;
    struct logs logs;
    struct job_thread disk; /* for catalogs and images */
    struct state_file state;
    const char *views; /* the folder of those that persist */
    uint32_t rank;     /* among the machines of a lockstep group */
    ev_timer late_mend;
    struct reports reports;
    const struct replay_launch *replay; /* NULL but in a supervisor that runs one */
    int enclosure; /* a file of a private supervisor's host for its worker, or 0 */
    uint64_t loads, unloads;
    uint64_t changes; /* rises whenever what is loaded and wanted may have changed */
    uint64_t seeds;
};

/* The mailbox must have room. `own` is as for mailbox_load. */
struct slot *host_load(struct host *host, struct mailbox *mailbox, const struct manifest *manifest,
                       const struct slot_image *facts, const struct segment *own);
void host_unload(struct host *host, struct slot *slot);

static inline void host_note_change(struct host *host)
{
    host->changes++;
}

static inline uint64_t host_random(struct host *host)
{
    return seed_next(&host->seeds);
}

static inline bool host_runs_debugger(const struct host *host)
{
    return host->replay && host->replay->debugger.count > 0;
}

/* Mends the mailbox, and says so if it had to. */
void host_mend(struct host *host);

/* After a worker's end: at once if its replacement needs that, and otherwise a moment later. */
void host_mend_after(struct host *host, struct slot *slot);

#endif
