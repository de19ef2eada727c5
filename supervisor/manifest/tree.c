#include "manifest/tree.h"

#include "base/array.h"
#include "base/files.h"
#include "base/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

static bool is_leftover(const char *name)
{
    static const char *const patterns[] = {"*~",         "#*#",      ".#*",
                                           ".*.sw[a-p]", "*.dpkg-*", "*.rpmnew",
                                           "*.rpmsave",  ".nfs0*",   "__pycache__"};

    for (size_t i = 0; i < ARRAY_LEN(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

static int is_wanted(const struct dirent *entry)
{
    const char *name = entry->d_name;

    return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && !is_leftover(name);
}

/* Not fts(3): glibc's takes a failed read for a folder's end, and can crash without memory. */
struct walk {
    const char *root;
    tree_visitor *visit;
    void *context;
    struct error *error;
    int files, most_files, depth, most_depth;
    struct stat folders[TREE_MAX_DEPTH + 2]; /* from the root down to where it is */
};

static bool is_dangling(const char *path)
{
    struct stat status;

    return (errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EACCES) &&
           lstat(path, &status) == 0;
}

static bool is_inside(const struct walk *walk, const struct stat *folder)
{
    for (int i = 0; i < walk->depth; i++)
        if (walk->folders[i].st_dev == folder->st_dev && walk->folders[i].st_ino == folder->st_ino)
            return true;
    return false;
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than most_depth */
static bool walk_from(struct walk *walk, const char *path);

static bool walk_contents(struct walk *walk, const struct tree_entry *folder)
{
    char path[PATH_MAX];
    struct dirent **names;
    int count = files_list(folder->path, is_wanted, &names);
    bool ok = true;

    if (count < 0)
        return error_errno(walk->error, "cannot read %s", folder->path);
    walk->folders[walk->depth++] = *folder->status;
    for (int i = 0; i < count; i++) {
        ok = ok && files_join(path, folder->path, names[i]->d_name, walk->error) &&
             walk_from(walk, path);
        free(names[i]);
    }
    walk->depth--;
    free(names);
    return ok;
}

static bool walk_from(struct walk *walk, const char *path)
{
    struct stat status;
    struct tree_entry entry = {path, path + strlen(walk->root), &status, false};

    if (walk->files++ > walk->most_files)
        return error_set(walk->error, "%s has more than the limit of %d files; keep data beside it",
                         walk->root, TREE_MAX_FILES);
    if (walk->depth > walk->most_depth)
        return error_set(walk->error, "%s is deeper than the limit of %d folders", path,
                         TREE_MAX_DEPTH);
    if (stat(path, &status) < 0)
        return is_dangling(path) || error_errno(walk->error, "cannot read %s", path);
    if (!S_ISDIR(status.st_mode)) /* a socket or a device has no bytes */
        return !S_ISREG(status.st_mode) || walk->visit(&entry, walk->context, walk->error);
    if (is_inside(walk, &status))
        return error_set(walk->error, "%s is a link to a folder that contains it", path);
    if (!walk->visit(&entry, walk->context, walk->error) || !walk_contents(walk, &entry))
        return false;
    entry.leaving = true;
    return walk->visit(&entry, walk->context, walk->error);
}
/* NOLINTEND(misc-no-recursion) */

bool tree_walk(const char *root, enum tree_kind kind, tree_visitor *visit, void *context,
               struct error *error)
{
    struct walk walk = {.root = root, .visit = visit, .context = context, .error = error};

    walk.most_files = TREE_MAX_FILES + (kind == TREE_IMAGE ? 3 : 0);
    walk.most_depth = TREE_MAX_DEPTH + (kind == TREE_IMAGE ? 1 : 0);
    return walk_from(&walk, root);
}

static int open_entry(const struct tree_entry *entry, struct error *error)
{
    int fd = open(entry->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    if (fd < 0)
        error_errno(error, "cannot read %s", entry->path);
    return fd;
}

static bool is_executable(const struct tree_entry *entry)
{
    return entry->status->st_mode & 0111;
}

static bool copy_bytes(int in, int out, const char *from, const char *to, struct error *error)
{
    struct stat before, after;
    ssize_t n;

    if (fstat(in, &before) < 0)
        return error_errno(error, "cannot read %s", from);
    while ((n = sendfile(out, in, NULL, 1 << 24)) > 0)
        continue;
    if (n < 0 || fstat(in, &after) < 0 || !files_sync_descriptor(out))
        return error_errno(error, "cannot copy %s to %s", from, to);
    if (before.st_size != after.st_size || before.st_mtim.tv_sec != after.st_mtim.tv_sec ||
        before.st_mtim.tv_nsec != after.st_mtim.tv_nsec)
        return error_set(error, "%s changed while it was being copied; try again", from);
    return true;
}

static bool copy_file(const struct tree_entry *entry, const char *to, struct error *error)
{
    int in = open_entry(entry, error);

    if (in < 0)
        return false;
    int out = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, is_executable(entry) ? 0700 : 0600);
    bool ok = out >= 0 ? copy_bytes(in, out, entry->path, to, error)
                       : error_errno(error, "cannot create %s", to);
    if (out >= 0 && close(out) < 0 && ok)
        ok = error_errno(error, "cannot write %s", to);
    close(in);
    return ok;
}

static bool copy_entry(const struct tree_entry *entry, void *root, struct error *error)
{
    char to[PATH_MAX];

    if (!files_join(to, root, entry->inside, error))
        return false;
    if (!S_ISDIR(entry->status->st_mode))
        return copy_file(entry, to, error);
    if (entry->leaving)
        return files_sync(to, error);
    return mkdir(to, 0700) == 0 || error_errno(error, "cannot create %s", to);
}

bool tree_copy(const char *from, enum tree_kind kind, const char *to, struct error *error)
{
    return tree_walk(from, kind, copy_entry, (char *)to, error);
}

static bool mix_entry(const struct tree_entry *entry, void *digest, struct error *error)
{
    uint64_t own = HASH_START;

    hash_mix(digest, entry->inside, strlen(entry->inside) + 1);
    if (S_ISDIR(entry->status->st_mode))
        return true;
    int fd = open_entry(entry, error);
    if (fd < 0)
        return false;
    bool ok = hash_mix_file(&own, fd) || error_errno(error, "cannot read %s", entry->path);
    close(fd);
    hash_mix(digest, is_executable(entry) ? "x" : "-", 1);
    hash_mix(digest, &own, sizeof own); /* little-endian */
    return ok;
}

bool tree_digest(const char *root, uint64_t *digest, struct error *error)
{
    *digest = HASH_START;
    return tree_walk(root, TREE_TARGET, mix_entry, digest, error);
}
