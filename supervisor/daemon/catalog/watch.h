/*
 * Tells when a folder of the catalogs has changed, and then settled: nothing in it has stirred for
 * a second, and no file that was being written is still open.
 */
#ifndef CATALOG_WATCH_H
#define CATALOG_WATCH_H

#include "daemon/catalog/inotify.h"
#include "daemon/program/supervisor.h"

struct watch {
    struct supervisor *supervisor;
    void (*on_settled)(struct watch *watch, const char *path); /* of a folder, or above one */
    ev_io events;                                              /* inactive if we do not watch */
    ev_timer timer;
    struct inotify_watches watches;

    LIST_HEAD(, stirring) stirrings;
    size_t stirring_count;
    uint64_t all_settle_at; /* if we have lost track of which folders stirred; otherwise 0 */

    bool placing, place_again;
    struct job job;
    struct inotify_watches fresh; /* the background thread's, while `placing` */
};

/* At start-up, where it may block. If it cannot watch, it says so and tells only of watch_stir. */
void watch_start(struct watch *watch, struct supervisor *supervisor,
                 void (*on_settled)(struct watch *, const char *));

/* Takes the events that are waiting, so that what follows is true of now. */
void watch_catch_up(struct watch *watch);

bool watch_is_unsettled(const struct watch *watch, const char *folder);

/* As if something in the folder had just changed. */
void watch_stir(struct watch *watch, const char *folder);

/* Forgets what has stirred so far, without telling of it. */
void watch_settle_all(struct watch *watch);

#endif
