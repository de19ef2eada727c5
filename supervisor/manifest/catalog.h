/* The catalogs: folders of program folders, searched in order. Reading them blocks. */
#ifndef MANIFEST_CATALOG_H
#define MANIFEST_CATALOG_H

#include "manifest/folder.h"

/* The system service's. */
#define CATALOG_LOCAL    "/usr/local/lib/meshvisor/programs"
#define CATALOG_PACKAGED "/usr/lib/meshvisor/programs"

enum {
    CATALOG_MAX_FOLDERS = 1024
};

/* Of the entries with one name the first wins, but another backend's gives way to any of ours. */
struct catalog_entry {
    struct folder folder;
    bool shadowed; /* another entry has the same name, and wins */
};

struct catalog {
    struct catalog_entry *entries; /* by catalog, then by the folder's name */
    size_t count;
};

/* A catalog that does not exist is empty. After a failure so is the result. */
bool catalog_read(struct catalog *catalog, const char *const *paths, size_t path_count,
                  struct error *error);

/* The entry that wins a program's name, or else the first whose folder has that name, or NULL. */
struct catalog_entry *catalog_find(const struct catalog *catalog, const char *name);

void catalog_free(struct catalog *catalog);

#endif
