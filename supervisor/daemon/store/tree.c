#include "daemon/store/tree.h"

#include "base/array.h"
#include "base/files.h"
#include "base/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <fts.h>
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

static int by_bytes(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static bool check_entry(const FTSENT *entry, struct error *error)
{
    if (entry->fts_level > TREE_MAX_DEPTH)
        return error_set(error, "%s is deeper than the limit of %d folders", entry->fts_path,
                         TREE_MAX_DEPTH);
    if (entry->fts_info == FTS_DC)
        return error_set(error, "%s is a link to a folder that contains it", entry->fts_path);
    if (entry->fts_info != FTS_DNR && entry->fts_info != FTS_ERR && entry->fts_info != FTS_NS)
        return true;
    errno = entry->fts_errno;
    return error_errno(error, "cannot read %s", entry->fts_path);
}

/* A socket, a device or a dangling link has no bytes. */
static bool has_contents(const FTSENT *entry)
{
    return entry->fts_info == FTS_D || entry->fts_info == FTS_DP || entry->fts_info == FTS_F;
}

bool tree_walk(const char *root, tree_visitor *visit, void *context, struct error *error)
{
    FTS *walk = fts_open((char *[]){(char *)root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_bytes);
    bool ok = true;
    int files = 0;

    if (!walk)
        return error_errno(error, "cannot read %s", root);
    for (FTSENT *found; ok && (errno = 0, found = fts_read(walk));) {
        struct tree_entry entry = {found->fts_path, found->fts_path + strlen(root),
                                   found->fts_statp, found->fts_info == FTS_DP};

        if (found->fts_level > 0 && is_leftover(found->fts_name))
            fts_set(walk, found, entry.leaving ? FTS_NOINSTR : FTS_SKIP);
        else if (!entry.leaving && ++files > TREE_MAX_FILES)
            ok = error_set(error, "%s has more than the limit of %d files; keep data beside it",
                           root, TREE_MAX_FILES);
        else
            ok = check_entry(found, error) &&
                 (!has_contents(found) || visit(&entry, context, error));
    }
    if (ok && errno != 0)
        ok = error_errno(error, "cannot read %s", root);
    fts_close(walk);
    return ok;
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
    if (n < 0 || fstat(in, &after) < 0 || fsync(out) < 0)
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

bool tree_copy(const char *from, const char *to, struct error *error)
{
    return tree_walk(from, copy_entry, (char *)to, error);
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
    return tree_walk(root, mix_entry, digest, error);
}
