#include "daemon/catalog/inotify.h"

#include "base/files.h"
#include "manifest/catalog.h"
#include "manifest/tree.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    NAMES = IN_CREATE | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF,
    BYTES = IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB,
    MOST_WATCHES = 16 * CATALOG_MAX_FOLDERS,
    MOST_LINKS = 40, /* on one path, as for the kernel */
};

struct placing {
    struct inotify_watches *watches;
    int fd;
    const char *subject, *name;
};

static bool remember(struct inotify_watches *watches, struct inotify_watch entry)
{
    struct inotify_watch *items = reallocarray(watches->items, watches->count + 1, sizeof *items);

    if (!items)
        return false;
    watches->items = items;
    if (!(entry.subject = strdup(entry.subject)))
        return false;
    if (entry.name && !(entry.name = strdup(entry.name))) {
        free(entry.subject);
        return false;
    }
    items[watches->count++] = entry;
    return true;
}

static void fall_short(struct inotify_watches *watches, const char *path, const char *why)
{
    if (!watches->incomplete)
        error_set(&watches->why, "cannot watch %s: %s", path, why);
    watches->incomplete = true;
}

static bool place(const struct placing *placing, const char *path, enum watch_kind kind)
{
    static const uint32_t masks[] = {[WATCH_ANCESTOR] = IN_MOVE_SELF | IN_ONLYDIR,
                                     [WATCH_NAME] = NAMES | IN_ONLYDIR,
                                     [WATCH_CATALOG] = NAMES | IN_ATTRIB | IN_ONLYDIR,
                                     [WATCH_FOLDER] = NAMES | IN_ONLYDIR,
                                     [WATCH_CONTENTS] = NAMES | BYTES};
    struct inotify_watches *watches = placing->watches;

    errno = ENOSPC;
    int wd = watches->count < MOST_WATCHES
                 ? inotify_add_watch(placing->fd, path, masks[kind] | IN_MASK_ADD)
                 : -1;
    struct inotify_watch entry = {wd, kind, (char *)placing->subject, (char *)placing->name};
    if (wd >= 0 && remember(watches, entry))
        return true;
    /* What is missing or cannot be read is for the rescan to speak of. */
    if (errno == ENOSPC || errno == ENOMEM)
        fall_short(watches, path,
                   errno == ENOSPC ? "too many watches (see fs.inotify.max_user_watches)"
                                   : "out of memory");
    return false;
}

static bool is_of_type(const char *path, mode_t type)
{
    struct stat status;

    return lstat(path, &status) == 0 && (status.st_mode & S_IFMT) == type;
}

/* A path that is being followed, one name at a time. */
struct way {
    char folder[PATH_MAX]; /* that has been reached; empty for the root */
    char rest[PATH_MAX];
    unsigned links;
};

/* Puts what a link says in place of its name. False if it is no link, or leads too far. */
static bool follow_link(struct way *way, const char *link)
{
    char target[PATH_MAX], rest[PATH_MAX];
    ssize_t len = readlink(link, target, sizeof target - 1);

    if (len <= 0 || ++way->links > MOST_LINKS)
        return false;
    target[len] = '\0';
    if (target[0] == '/')
        way->folder[0] = '\0';
    memcpy(rest, way->rest, sizeof rest);
    return files_join(way->rest, target, rest, NULL);
}

static bool take_name(struct way *way, char name[NAME_MAX + 1])
{
    const char *start = way->rest + strspn(way->rest, "/");
    size_t len = strcspn(start, "/");

    if (len == 0 || len > NAME_MAX)
        return false;
    memcpy(name, start, len);
    name[len] = '\0';
    memmove(way->rest, start + len, strlen(start + len) + 1);
    return true;
}

static void place_on_name(struct placing placing, const char *folder, const char *name)
{
    placing.name = name;
    /* We can pass through a folder that we may not list, so no rescan would speak of it. */
    if (!place(&placing, folder, WATCH_NAME) && errno == EACCES)
        fall_short(placing.watches, folder, "it cannot be read");
}

/*
 * inotify follows links once, when a watch is placed. So this watches whatever could make the rest
 * of the way lead elsewhere. A folder tells of its own move, which spares us the names that come
 * and go in its parent, as they do in /tmp.
 */
static void place_along(const struct placing *placing, struct way *way)
{
    char name[NAME_MAX + 1], path[PATH_MAX];

    while (take_name(way, name) &&
           snprintf(path, sizeof path, "%s/%s", way->folder, name) < (int)sizeof path) {
        if (!is_of_type(path, S_IFDIR))
            place_on_name(*placing, way->folder[0] ? way->folder : "/", name);
        /* It may have been made just before its name was watched. */
        if (is_of_type(path, S_IFDIR)) {
            place(placing, path, WATCH_ANCESTOR);
            memcpy(way->folder, path, sizeof path);
        } else if (!follow_link(way, path)) {
            return;
        }
    }
}

/* For a link in a folder that is watched already. False if it is no link. */
static bool place_behind_link(const struct placing *placing, const char *path)
{
    struct way way = {0};

    snprintf(way.folder, sizeof way.folder, "%.*s", (int)(strrchr(path, '/') - path), path);
    if (!follow_link(&way, path))
        return false;
    place_along(placing, &way);
    return true;
}

/* A folder's watch tells of its files, but not of what its links point to. */
static bool place_in_target(const struct tree_entry *entry, void *placing, struct error *error)
{
    (void)error;
    if (!entry->leaving &&
        (place_behind_link(placing, entry->path) || S_ISDIR(entry->status->st_mode)))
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
    place_behind_link(&placing, folder);
    DIR *listing = place(&placing, folder, WATCH_FOLDER) ? opendir(folder) : NULL;
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        if (!files_join(path, folder, entry->d_name, NULL))
            continue;
        if (strcmp(entry->d_name, "program.toml") == 0) {
            place_behind_link(&placing, path);
            place(&placing, path, WATCH_CONTENTS);
        } else if (may_be_target(entry->d_name)) {
            tree_walk(path, TREE_TARGET, place_in_target, &placing, NULL);
        }
    }
    if (listing)
        closedir(listing);
}

static void place_in_catalog(const struct placing *placing)
{
    const char *catalog = placing->subject;
    char path[PATH_MAX];
    struct way way = {0};

    snprintf(way.rest, sizeof way.rest, "%s", catalog);
    place_along(placing, &way);
    DIR *listing = place(placing, catalog, WATCH_CATALOG) ? opendir(catalog) : NULL;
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
        place_in_catalog(&(struct placing){watches, inotify_fd, catalogs[i], NULL});
    if (watches->count > 0)
        qsort(watches->items, watches->count, sizeof *watches->items, by_wd);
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
    return entry->kind == WATCH_NAME && strcmp(name, entry->name) == 0;
}

bool inotify_watches_have(const struct inotify_watches *watches, int wd)
{
    return watches->count > 0 && bsearch(&(struct inotify_watch){.wd = wd}, watches->items,
                                         watches->count, sizeof *watches->items, by_wd);
}

void inotify_watches_free(struct inotify_watches *watches)
{
    for (size_t i = 0; i < watches->count; i++) {
        free(watches->items[i].subject);
        free(watches->items[i].name);
    }
    free(watches->items);
    *watches = (struct inotify_watches){0};
}
