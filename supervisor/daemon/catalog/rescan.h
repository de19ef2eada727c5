/*
 * Brings the programs into line with the catalogs: loads new `autostart` programs, upgrades changed
 * ones and unloads those that were removed. It leaves alone any folder that is still changing.
 *
 * A folder is compared with the image last taken from it (upgrade_last_offer), not with the one
 * that runs. That is why a rollback or a failed upgrade holds until the folder changes again.
 */
#ifndef CATALOG_RESCAN_H
#define CATALOG_RESCAN_H

#include "daemon/catalog/loader.h"
#include "daemon/catalog/watch.h"

/* Folders, or whole catalogs, that may have changed. */
struct suspects {
    bool all;
    struct buffer paths; /* each ends in NUL */
};

struct rescan {
    struct supervisor *supervisor;
    struct watch watch;
    void (*on_first_done)(struct rescan *rescan);
    struct suspects waiting;
    bool last_failed; /* so its suspects were never looked at */

    /* Of the one that is under way. */
    bool busy;
    struct suspects suspects;
    struct scan scan;
    uint64_t loads; /* the host's count, as it began */
    size_t next;
    uint32_t settled_slots; /* of programs whose entry needs no further look */
    struct fetch fetch;
    char name[MESH_NAME_BYTES];
};

/* Runs the first, and then one whenever a folder settles, if the catalogs are watched. */
void rescan_start(struct rescan *rescan, struct supervisor *supervisor,
                  void (*on_first_done)(struct rescan *));

/* Looks at every folder now, settled or not. */
void rescan_everything(struct rescan *rescan);

#endif
