/*
 * A target's folder, as an image sees it. Links are followed, since what they point to may be
 * overwritten too, and what editors and package managers leave behind is passed over.
 *
 * Everything here blocks.
 */
#ifndef MANIFEST_TREE_H
#define MANIFEST_TREE_H

#include "base/error.h"

#include <stdint.h>
#include <sys/stat.h>

enum {
    TREE_MAX_FILES = 10000,
    TREE_MAX_DEPTH = 16
};

enum tree_kind {
    TREE_TARGET,
    TREE_IMAGE, /* a target's folder, beside a manifest and a record: its limits allow for that */
};

struct tree_entry {
    const char *path;
    const char *inside; /* the part of it below the root: empty, or from a slash on */
    const struct stat *status;
    bool leaving; /* a folder comes twice: before its contents, and after them */
};

typedef bool tree_visitor(const struct tree_entry *entry, void *context, struct error *error);

/* Visits folders and regular files, in byte order, until a visit fails. */
bool tree_walk(const char *root, enum tree_kind kind, tree_visitor *visit, void *context,
               struct error *error);

/* `to` must not exist yet. The copy is private, and on the disk when this returns. */
bool tree_copy(const char *from, enum tree_kind kind, const char *to, struct error *error);

/* Covers names, bytes, and whether files can be executed. Stored images hold it, so it is fixed. */
bool tree_digest(const char *root, uint64_t *digest, struct error *error);

#endif
