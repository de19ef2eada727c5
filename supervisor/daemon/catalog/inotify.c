#include "daemon/catalog/inotify.h"

#include "base/files.h"
#include "manifest/catalog.h"
#include "manifest/tree.h"

#include <errno.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    NAMES = IN_CREATE | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF,
    BYTES = IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB,
    MOST_WATCHES = 16 * CATALOG_MAX_FOLDERS,
};

struct placing {
    struct inotify_watches *watches;
    int fd;
    const char *subject;
};

static bool remember(struct inotify_watches *watches, struct inotify_watch entry)
{
    struct inotify_watch *items = reallocarray(watches->items, watches->count + 1, sizeof *items);

    if (!items)
        return false;
    watches->items = items;
    if (!(entry.subject = strdup(entry.subject)))
        return false;
    items[watches->count++] = entry;
    return true;
}

static bool place(const struct placing *placing, const char *path, enum watch_kind kind)
{
    static const uint32_t masks[] = {[WATCH_ANCESTOR] = NAMES | IN_ONLYDIR,
                                     [WATCH_CATALOG] = NAMES | IN_ATTRIB | IN_ONLYDIR,
                                     [WATCH_FOLDER] = NAMES | IN_ONLYDIR,
                                     [WATCH_CONTENTS] = NAMES | BYTES};
    struct inotify_watches *watches = placing->watches;

    errno = ENOSPC;
    int wd = watches->count < MOST_WATCHES
                 ? inotify_add_watch(placing->fd, path, masks[kind] | IN_MASK_ADD)
                 : -1;
    if (wd >= 0 && remember(watches, (struct inotify_watch){wd, kind, (char *)placing->subject}))
        return true;
    /* What is missing or cannot be read is for the rescan to speak of. */
    if (!watches->incomplete && (errno == ENOSPC || errno == ENOMEM)) {
        watches->incomplete = true;
        error_set(&watches->why, "cannot watch %s: %s", path,
                  errno == ENOSPC ? "too many watches (see fs.inotify.max_user_watches)"
                                  : "out of memory");
    }
    return false;
}

static bool is_link(const char *path)
{
    struct stat status;

    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

/* A folder's watch tells of its files, but not of what its links point to. */
static bool place_in_target(const struct tree_entry *entry, void *placing, struct error *error)
{
    (void)error;
    if (S_ISDIR(entry->status->st_mode) ? !entry->leaving : is_link(entry->path))
        place(placing, entry->path, WATCH_CONTENTS);
    return true;
}

static bool may_be_target(const char *name)
{
    return fnmatch("*-*linux*", name, 0) == 0;
}

static void place_in_folder(struct placing placing, const char *folder)
{
    char path[PATH_MAX];

    placing.subject = folder;
    DIR *listing = place(&placing, folder, WATCH_FOLDER) ? opendir(folder) : NULL;
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        if (!files_join(path, folder, entry->d_name, NULL))
            continue;
        if (strcmp(entry->d_name, "program.toml") == 0)
            place(&placing, path, WATCH_CONTENTS);
        else if (may_be_target(entry->d_name))
            tree_walk(path, TREE_TARGET, place_in_target, &placing, NULL);
    }
    if (listing)
        closedir(listing);
}

static void place_on_ancestor(const struct placing *placing)
{
    char copy[PATH_MAX], *path = copy;

    snprintf(copy, sizeof copy, "%s", placing->subject);
    do
        path = dirname(path);
    while (!place(placing, path, WATCH_ANCESTOR) && path[1] != '\0');
}

static void place_in_catalog(const struct placing *placing)
{
    const char *catalog = placing->subject;
    char path[PATH_MAX];
    bool exists = place(placing, catalog, WATCH_CATALOG);

    if (!exists || is_link(catalog))
        place_on_ancestor(placing);
    /* It may have been made just before its ancestor was watched. */
    DIR *listing = exists || place(placing, catalog, WATCH_CATALOG) ? opendir(catalog) : NULL;
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (folder_name_valid(entry->d_name) && files_join(path, catalog, entry->d_name, NULL))
            place_in_folder(*placing, path);
    if (listing)
        closedir(listing);
}

static int by_wd(const void *left, const void *right)
{
    const struct inotify_watch *a = left, *b = right;

    return (a->wd > b->wd) - (a->wd < b->wd);
}

void inotify_watches_place(struct inotify_watches *watches, int inotify_fd,
                           const char *const *catalogs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        place_in_catalog(&(struct placing){watches, inotify_fd, catalogs[i]});
    if (watches->count > 0)
        qsort(watches->items, watches->count, sizeof *watches->items, by_wd);
}

static bool is_part_of_path(const char *name, const char *path)
{
    size_t len = strlen(name);

    for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
        if (strncmp(slash + 1, name, len) == 0 && strchr("/", slash[1 + len]))
            return true;
    return false;
}

bool inotify_subject_of(const struct inotify_watch *entry, const struct inotify_event *event,
                        char subject[PATH_MAX])
{
    const char *name = event->len > 0 ? event->name : NULL;

    snprintf(subject, PATH_MAX, "%s", entry->subject);
    if (!name || entry->kind == WATCH_CONTENTS)
        return true;
    if (entry->kind == WATCH_CATALOG)
        return folder_name_valid(name) && files_join(subject, entry->subject, name, NULL);
    if (entry->kind == WATCH_FOLDER)
        return strcmp(name, "program.toml") == 0 || strcmp(name, "source.hash") == 0 ||
               may_be_target(name);
    return is_part_of_path(name, entry->subject);
}

bool inotify_watches_have(const struct inotify_watches *watches, int wd)
{
    return watches->count > 0 && bsearch(&(struct inotify_watch){.wd = wd}, watches->items,
                                         watches->count, sizeof *watches->items, by_wd);
}

void inotify_watches_free(struct inotify_watches *watches)
{
    for (size_t i = 0; i < watches->count; i++)
        free(watches->items[i].subject);
    free(watches->items);
    *watches = (struct inotify_watches){0};
}
