#include "daemon/program/marks.h"

#include "base/files.h"
#include "manifest/catalog.h"
#include "manifest/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    NAMES = IN_CREATE | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF,
    BYTES = IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB,
    MOST_MARKS = 16 * CATALOG_MAX_FOLDERS,
};

struct placing {
    struct marks *marks;
    int fd;
    const char *subject;
};

static bool remember(struct marks *marks, struct mark mark)
{
    size_t capacity = marks->count < marks->capacity ? marks->capacity : 2 * marks->count + 16;
    struct mark *items = reallocarray(marks->items, capacity, sizeof *items);

    if (!items)
        return false;
    marks->items = items;
    marks->capacity = capacity;
    if (!(mark.subject = strdup(mark.subject)))
        return false;
    items[marks->count++] = mark;
    return true;
}

static bool place(const struct placing *placing, const char *path, enum mark_kind kind)
{
    static const uint32_t masks[] = {[MARK_ANCESTOR] = NAMES | IN_ONLYDIR,
                                     [MARK_CATALOG] = NAMES | IN_ATTRIB | IN_ONLYDIR,
                                     [MARK_FOLDER] = NAMES | IN_ONLYDIR,
                                     [MARK_CONTENTS] = NAMES | BYTES};
    struct marks *marks = placing->marks;

    errno = ENOSPC;
    int wd = marks->count < MOST_MARKS
                 ? inotify_add_watch(placing->fd, path, masks[kind] | IN_MASK_ADD)
                 : -1;
    if (wd >= 0 && remember(marks, (struct mark){wd, kind, (char *)placing->subject}))
        return true;
    /* What is missing or cannot be read is for the survey to speak of. */
    if (!marks->incomplete && (errno == ENOSPC || errno == ENOMEM)) {
        marks->incomplete = true;
        error_set(&marks->why, "cannot watch %s: %s", path,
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
        place(placing, entry->path, MARK_CONTENTS);
    return true;
}

static bool may_be_target(const char *name)
{
    return fnmatch("*-*linux*", name, 0) == 0;
}

static void place_in_folder(struct placing placing, const char *folder)
{
    char path[PATH_MAX];
    struct error unused;

    placing.subject = folder;
    DIR *listing = place(&placing, folder, MARK_FOLDER) ? opendir(folder) : NULL;
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        if (!files_join(path, folder, entry->d_name, &unused))
            continue;
        if (strcmp(entry->d_name, "program.toml") == 0)
            place(&placing, path, MARK_CONTENTS);
        else if (may_be_target(entry->d_name))
            tree_walk(path, TREE_TARGET, place_in_target, &placing, &unused);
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
    while (!place(placing, path, MARK_ANCESTOR) && path[1] != '\0');
}

static void place_in_catalog(const struct placing *placing)
{
    const char *catalog = placing->subject;
    char path[PATH_MAX];
    struct error unused;
    bool exists = place(placing, catalog, MARK_CATALOG);

    if (!exists || is_link(catalog))
        place_on_ancestor(placing);
    /* It may have been made just before its ancestor was watched. */
    DIR *listing = exists || place(placing, catalog, MARK_CATALOG) ? opendir(catalog) : NULL;
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (folder_name_valid(entry->d_name) && files_join(path, catalog, entry->d_name, &unused))
            place_in_folder(*placing, path);
    if (listing)
        closedir(listing);
}

static int by_wd(const void *left, const void *right)
{
    const struct mark *a = left, *b = right;

    return (a->wd > b->wd) - (a->wd < b->wd);
}

void marks_place(struct marks *marks, int inotify_fd, const char *const *catalogs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        place_in_catalog(&(struct placing){marks, inotify_fd, catalogs[i]});
    if (marks->count > 0)
        qsort(marks->items, marks->count, sizeof *marks->items, by_wd);
}

static bool is_part_of_path(const char *name, const char *path)
{
    size_t len = strlen(name);

    for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
        if (strncmp(slash + 1, name, len) == 0 && strchr("/", slash[1 + len]))
            return true;
    return false;
}

bool marks_subject_of(const struct mark *mark, const struct inotify_event *event,
                      char subject[PATH_MAX])
{
    const char *name = event->len > 0 ? event->name : NULL;
    struct error unused;

    snprintf(subject, PATH_MAX, "%s", mark->subject);
    if (!name || mark->kind == MARK_CONTENTS)
        return true;
    if (mark->kind == MARK_CATALOG)
        return folder_name_valid(name) && files_join(subject, mark->subject, name, &unused);
    if (mark->kind == MARK_FOLDER)
        return strcmp(name, "program.toml") == 0 || strcmp(name, "source.hash") == 0 ||
               may_be_target(name);
    return is_part_of_path(name, mark->subject);
}

bool marks_have(const struct marks *marks, int wd)
{
    return marks->count > 0 && bsearch(&(struct mark){.wd = wd}, marks->items, marks->count,
                                       sizeof *marks->items, by_wd);
}

void marks_free(struct marks *marks)
{
    for (size_t i = 0; i < marks->count; i++)
        free(marks->items[i].subject);
    free(marks->items);
    *marks = (struct marks){0};
}
