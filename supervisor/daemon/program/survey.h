/*
 * Brings the programs into line with the catalogs: loads new `autostart` programs, upgrades changed
 * ones and unloads those that were removed. It leaves alone any folder that is still changing.
 */
#ifndef PROGRAM_SURVEY_H
#define PROGRAM_SURVEY_H

#include "daemon/program/loader.h"
#include "daemon/program/watch.h"

/* Folders, or whole catalogs, that may have changed. */
struct suspects {
    bool all;
    struct buffer paths; /* each ends in NUL */
};

struct survey {
    struct supervisor *supervisor;
    struct watch watch;
    void (*on_first_done)(struct survey *survey);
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
void survey_start(struct survey *survey, struct supervisor *supervisor,
                  void (*on_first_done)(struct survey *));

/* Looks at every folder now, settled or not. */
void survey_everything(struct survey *survey);

#endif
