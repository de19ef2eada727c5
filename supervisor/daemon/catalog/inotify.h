/*
 * The inotify watches that cover the catalogs: on each catalog, each program's folder, its manifest
 * and its targets, and on each folder and link on the way to those. The rest of a folder is its
 * worker's data, and is left alone.
 */
#ifndef CATALOG_INOTIFY_H
#define CATALOG_INOTIFY_H

#include "base/error.h"

#include <limits.h>
#include <stddef.h>
#include <sys/inotify.h>

enum watch_kind {
    WATCH_ANCESTOR, /* a folder on the way, which may be moved */
    WATCH_NAME,     /* in such a folder: of a link, or of what is missing */
    WATCH_CATALOG,
    WATCH_FOLDER,
    WATCH_CONTENTS,
};

struct inotify_watch {
    int wd;
    enum watch_kind kind;
    char *subject; /* the catalog, or the program's folder, that it tells of */
    char *name;    /* for WATCH_NAME */
};

struct inotify_watches {
    struct inotify_watch *items; /* by wd */
    size_t count;
    bool incomplete;
    struct error why; /* if it is */
};

/* Fills an empty list with the watches that are needed now, adding any that are new. It blocks.
 * The catalogs are absolute paths. */
void inotify_watches_place(struct inotify_watches *watches, int inotify_fd,
                           const char *const *catalogs, size_t count);

/* Whether an event on an inotify watch matters, and if so to which folder or catalog. */
bool inotify_subject_of(const struct inotify_watch *entry, const struct inotify_event *event,
                        char subject[PATH_MAX]);

bool inotify_watches_have(const struct inotify_watches *watches, int wd);
void inotify_watches_free(struct inotify_watches *watches);

#endif
