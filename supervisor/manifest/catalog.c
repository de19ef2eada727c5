#include "manifest/catalog.h"

#include "base/files.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* One catalog's folders. They are listed before any is read, so one descriptor is enough. */
struct listing {
    char *paths[CATALOG_MAX_FOLDERS];
    size_t count, limit;
};

/* What cannot be examined is kept, so that its entry says why. */
static bool may_be_folder(DIR *dir, const char *name)
{
    struct stat status;

    if (fstatat(dirfd(dir), name, &status, 0) == 0)
        return S_ISDIR(status.st_mode);
    return errno != ENOENT && errno != ENOTDIR && errno != ELOOP;
}

static bool add_path(struct listing *listing, const char *path, const char *name,
                     struct error *error)
{
    char joined[PATH_MAX];

    if (listing->count == listing->limit)
        return error_set(error,
                         "cannot read the catalog %s: the catalogs hold more than the limit of %d "
                         "program folders; remove some",
                         path, CATALOG_MAX_FOLDERS);
    if (!files_join(joined, path, name, error))
        return false;
    listing->paths[listing->count] = strdup(joined);
    if (!listing->paths[listing->count])
        return error_errno(error, "cannot read the catalog %s", path);
    listing->count++;
    return true;
}

static bool list_open(struct listing *listing, DIR *dir, const char *path, struct error *error)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(dir);

        if (!entry)
            return errno == 0 || error_errno(error, "cannot read the catalog %s", path);
        if (folder_name_valid(entry->d_name) && may_be_folder(dir, entry->d_name) &&
            !add_path(listing, path, entry->d_name, error))
            return false;
    }
}

static int by_bytes(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool list(struct listing *listing, const char *path, struct error *error)
{
    DIR *dir = opendir(path);

    if (!dir)
        return errno == ENOENT || error_errno(error, "cannot read the catalog %s", path);
    bool ok = list_open(listing, dir, path, error);
    closedir(dir);
    qsort(listing->paths, listing->count, sizeof *listing->paths, by_bytes);
    return ok;
}

/* Fails only when memory runs out. */
static bool add_entries(struct catalog *catalog, const struct listing *listing)
{
    if (listing->count == 0)
        return true;
    struct catalog_entry *entries =
        reallocarray(catalog->entries, catalog->count + listing->count, sizeof *entries);

    if (!entries)
        return false;
    catalog->entries = entries;
    for (size_t i = 0; i < listing->count; i++, catalog->count++)
        if (!folder_read(&entries[catalog->count].folder, listing->paths[i]))
            return false;
    return true;
}

static bool read_one(struct catalog *catalog, const char *path, struct error *error)
{
    struct listing listing = {.limit = CATALOG_MAX_FOLDERS - catalog->count};
    bool ok =
        list(&listing, path, error) &&
        (add_entries(catalog, &listing) || error_errno(error, "cannot read the catalog %s", path));

    for (size_t i = 0; i < listing.count; i++)
        free(listing.paths[i]);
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
