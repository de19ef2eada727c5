/*
 * Reading the catalogs and loading from them, with the disk's part done on a background thread.
 *
 * Each operation's struct is embedded in its owner, who keeps it until `done`.
 */
#ifndef CATALOG_LOADER_H
#define CATALOG_LOADER_H

#include "daemon/program/supervisor.h"

struct scan {
    struct supervisor *supervisor;
    struct job job;
    void (*done)(struct scan *scan);

    bool ok;
    struct error error;
    struct catalog catalog; /* the owner frees it */
};

void loader_scan(struct scan *scan, struct supervisor *supervisor, void (*done)(struct scan *));

struct fetch {
    struct supervisor *supervisor;
    struct job job;
    void (*done)(struct fetch *fetch);
    struct folder *folder;
    struct image *known, *remains;

    struct image *image; /* held during `done`; NULL if the copy failed */
    struct error error;
};

/*
 * Gets an image of a FOLDER_OK folder: `known`, which may be NULL, if nothing has changed since
 * that, and otherwise a copy. A copy takes over the folder's contents.
 */
void loader_fetch(struct fetch *fetch, struct supervisor *supervisor, struct folder *folder,
                  struct image *known, void (*done)(struct fetch *));

/* Whether a folder could be loaded now. Ask before the copy, so that a refusal is quick. */
bool loader_admits(const struct supervisor *supervisor, const struct folder *folder,
                   struct error *error);

/* Loads an image if it is admitted, and starts it if it is `autostart`. */
struct program *loader_install(struct supervisor *supervisor, struct image *image,
                               struct error *error);

/* The entry that a loaded program would be upgraded from, sound or not; NULL if it was removed. */
struct catalog_entry *loader_find_entry(const struct catalog *catalog,
                                        const struct program *program);

#endif
