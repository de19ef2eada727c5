#include "manifest/catalog.h"

#include "base/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int has_valid_name(const struct dirent *entry)
{
    return folder_name_valid(entry->d_name);
}

/* What cannot be examined is kept, so that its entry says why. */
static bool may_be_folder(const char *path)
{
    struct stat status;

    if (stat(path, &status) == 0)
        return S_ISDIR(status.st_mode);
    return errno != ENOENT && errno != ENOTDIR && errno != ELOOP;
}

static bool add_entry(struct catalog *catalog, const char *path, const char *name,
                      struct error *error)
{
    char folder[PATH_MAX];

    if (!files_join(folder, path, name, error))
        return false;
    if (!may_be_folder(folder))
        return true;
    if (catalog->count == CATALOG_MAX_FOLDERS)
        return error_set(error,
                         "cannot read the catalog %s: the catalogs hold more than the limit of %d "
                         "program folders; remove some",
                         path, CATALOG_MAX_FOLDERS);

    struct catalog_entry *entries =
        reallocarray(catalog->entries, catalog->count + 1, sizeof *entries);
    if (entries)
        catalog->entries = entries;
    if (!entries || !folder_read(&entries[catalog->count].folder, folder))
        return error_errno(error, "cannot read the catalog %s", path);
    catalog->count++;
    return true;
}

/* Its folders are listed before any is read, so one descriptor is enough. */
static bool read_one(struct catalog *catalog, const char *path, struct error *error)
{
    struct dirent **names;
    int count = files_list(path, has_valid_name, &names);
    bool ok = true;

    if (count < 0)
        return errno == ENOENT || error_errno(error, "cannot read the catalog %s", path);
    for (int i = 0; i < count; i++) {
        ok = ok && add_entry(catalog, path, names[i]->d_name, error);
        free(names[i]);
    }
    free(names);
    return ok;
}

/* An empty manifest names no backend either, but it is one that is being overwritten. */
static bool is_foreign(const struct catalog_entry *entry)
{
    return entry->folder.text.len > 0 && !entry->folder.manifest.native;
}

/* A broken folder still wins, or else a slip in it would quietly bring back another version. */
static struct catalog_entry *winner(const struct catalog *catalog, const char *name)
{
    struct catalog_entry *foreign = NULL;

    for (size_t i = 0; i < catalog->count; i++) {
        struct catalog_entry *entry = &catalog->entries[i];

        if (strcmp(entry->folder.name, name) != 0)
            continue;
        if (!is_foreign(entry))
            return entry;
        if (!foreign)
            foreign = entry;
    }
    return foreign;
}

bool catalog_read(struct catalog *catalog, const char *const *paths, size_t path_count,
                  struct error *error)
{
    *catalog = (struct catalog){0};
    for (size_t i = 0; i < path_count; i++) {
        if (!read_one(catalog, paths[i], error)) {
            catalog_free(catalog);
            return false;
        }
    }
    for (size_t i = 0; i < catalog->count; i++) {
        struct catalog_entry *entry = &catalog->entries[i];

        entry->shadowed = winner(catalog, entry->folder.name) != entry;
    }
    return true;
}

struct catalog_entry *catalog_find(const struct catalog *catalog, const char *name)
{
    struct catalog_entry *entry = winner(catalog, name);

    for (size_t i = 0; !entry && i < catalog->count; i++) {
        const char *slash = strrchr(catalog->entries[i].folder.path, '/');

        if (slash && strcmp(slash + 1, name) == 0)
            entry = &catalog->entries[i];
    }
    return entry;
}

void catalog_free(struct catalog *catalog)
{
    for (size_t i = 0; i < catalog->count; i++)
        folder_free(&catalog->entries[i].folder);
    free(catalog->entries);
    *catalog = (struct catalog){0};
}
