/*
 * Reading the catalogs and loading from them, with the disk's part done on a lane.
 *
 * Each operation's struct is embedded in its owner, who keeps it until `done`.
 */
#ifndef PROGRAM_LOADER_H
#define PROGRAM_LOADER_H

#include "daemon/program/supervisor.h"
#include "manifest/catalog.h"

struct scan {
    struct supervisor *supervisor;
    struct job job;
    void (*done)(struct scan *scan);

    bool ok;
    struct error error;
    struct catalog catalog; /* the owner frees it */
};

void loader_scan(struct scan *scan, struct supervisor *supervisor, void (*done)(struct scan *));

struct load {
    struct supervisor *supervisor;
    struct job job;
    void (*done)(struct load *load);
    struct folder *folder;
    struct image *image;

    struct program *program; /* NULL if it was refused */
    struct error error;
};

/*
 * Loads a folder, unless a program of its name is loaded already, and starts it if it is new and
 * `autostart`. It may take over the folder's contents. `done` may be called before this returns.
 */
void loader_load(struct load *load, struct supervisor *supervisor, struct folder *folder,
                 void (*done)(struct load *));

struct autostart {
    struct scan scan;
    struct load load;
    size_t next;
    char name[80]; /* of the one being loaded */
    void (*done)(struct autostart *autostart);
};

/* Loads every `autostart` program, in the catalog's order, and logs what is wrong with the rest. */
void loader_autostart(struct autostart *autostart, struct supervisor *supervisor,
                      void (*done)(struct autostart *));

#endif
