/*
 * The inotify watches that cover the catalogs: on each catalog, each program's folder, its manifest
 * and its targets. The rest of a folder is its worker's data, and is left alone.
 */
#ifndef PROGRAM_MARKS_H
#define PROGRAM_MARKS_H

#include "base/error.h"

#include <limits.h>
#include <stddef.h>
#include <sys/inotify.h>

enum mark_kind {
    MARK_ANCESTOR, /* of a catalog that is missing, or is a link */
    MARK_CATALOG,
    MARK_FOLDER,
    MARK_CONTENTS,
};

struct mark {
    int wd;
    enum mark_kind kind;
    char *subject; /* the catalog, or the program's folder, that it tells of */
};

struct marks {
    struct mark *items; /* by wd */
    size_t count, capacity;
    bool incomplete;
    struct error why; /* if it is */
};

/* Fills an empty list with the watches that are needed now, adding any that are new. It blocks. */
void marks_place(struct marks *marks, int inotify_fd, const char *const *catalogs, size_t count);

/* Whether an event on a mark matters, and if so to which folder or catalog. */
bool marks_subject_of(const struct mark *mark, const struct inotify_event *event,
                      char subject[PATH_MAX]);

bool marks_have(const struct marks *marks, int wd);
void marks_free(struct marks *marks);

#endif
