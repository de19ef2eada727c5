#include "base/files.h"

#include "base/descriptors.h"

#include "base/array.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <linux/magic.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    MOST_DRAFTS = 1000 /* of one file at a time */
};

bool files_join(char out[PATH_MAX], const char *folder, const char *name, struct error *error)
{
    size_t len = strlen(folder);
    const char *slash = len > 0 && folder[len - 1] == '/' ? "" : "/";

    if (snprintf(out, PATH_MAX, "%s%s%s", folder, slash, name) < PATH_MAX)
        return true;
    errno = ENAMETOOLONG;
    return error_errno(error, "cannot use %s in %s", name, folder);
}

bool files_contain(const char *folder, const char *path)
{
    size_t len = strlen(folder);

    return len > 0 && strncmp(folder, path, len) == 0 &&
           (path[len] == '\0' || path[len] == '/' || folder[len - 1] == '/');
}

static bool read_open_file(int fd, const char *path, struct buffer *buffer, struct error *error)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return error_errno(error, "cannot read %s", path);
    if (!S_ISREG(status.st_mode)) {
        errno = EINVAL;
        return error_set(error, "cannot read %s: it is not a regular file", path);
    }
    if (buffer_read_all(buffer, fd))
        return true;
    if (errno == EFBIG)
        return error_set(error, "%s is larger than the limit of %zu bytes", path, buffer->limit);
    return error_errno(error, "cannot read %s", path);
}

bool files_read(const char *path, struct buffer *buffer, struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    if (fd < 0)
        return error_errno(error, "cannot read %s", path);
    bool ok = read_open_file(fd, path, buffer, error);
    close(fd);
    return ok;
}

bool files_create(const char *path, mode_t mode, const void *bytes, size_t len, struct error *error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);

    if (fd < 0)
        return error_errno(error, "cannot create %s", path);
    bool written = files_write_all(fd, bytes, len) == len;
    return (close(fd) == 0 && written) || error_errno(error, "cannot write %s", path);
}

static bool syncs = true;

void files_forgo_syncs(void)
{
    syncs = false;
}

/* EINVAL: some file systems have no such thing for a folder. */
bool files_sync_descriptor(int fd)
{
    return !syncs || fsync(fd) == 0 || errno == EINVAL;
}

bool files_sync(const char *path, struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool ok = (fd >= 0 && files_sync_descriptor(fd)) || error_errno(error, "cannot write %s", path);

    if (fd >= 0)
        close(fd);
    return ok;
}

bool files_are_same(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Only the holder of a draft's lock may rename or remove it, and only after this check. */
bool files_has_name(int fd, const char *path)
{
    struct stat ours, named;

    return fstat(fd, &ours) == 0 && lstat(path, &named) == 0 && files_are_same(&ours, &named);
}

/* A draft that nobody has locked was left by a kill. */
static void remove_if_abandoned(const char *path)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);

    if (fd < 0)
        return;
    if (flock(fd, LOCK_EX | LOCK_NB) == 0 && files_has_name(fd, path))
        unlink(path);
    close(fd);
}

/* Fails with EEXIST if the name is another's. */
static int create_locked(const char *path)
{
    remove_if_abandoned(path);
    int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -1;
    /* Until it is locked it looks abandoned. Where there are no locks, it never does. */
    if ((flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) && files_has_name(fd, path))
        return fd;
    close(fd);
    remove_if_abandoned(path);
    errno = EEXIST;
    return -1;
}

/* The first free name, and not a random one, so that what kills leave cannot pile up. */
bool files_open_draft(struct files_draft *draft, const char *path, struct error *error)
{
    char number[16] = "";

    for (int i = 1; i <= MOST_DRAFTS; i++) {
        if (snprintf(draft->path, PATH_MAX, "%s%s" FILES_UNFINISHED, path, number) >= PATH_MAX)
            return error_set(error, "cannot write %s: its path is too long", path);
        if ((draft->fd = create_locked(draft->path)) >= 0)
            return true;
        if (errno != EEXIST)
            break;
        snprintf(number, sizeof number, ".%d", i);
    }
    return error_errno(error, "cannot create %s", draft->path);
}

bool files_commit_draft(struct files_draft *draft, const char *path, struct error *error)
{
    if (!files_sync_descriptor(draft->fd))
        return error_errno(error, "cannot write %s", path);
    if (rename(draft->path, path) < 0)
        return error_errno(error, "cannot replace %s", path);
    bool ok = files_sync(dirname(draft->path), error);
    draft->path[0] = '\0';
    return ok;
}

void files_close_draft(struct files_draft *draft)
{
    if (draft->path[0])
        unlink(draft->path);
    close(draft->fd);
}

bool files_replace(const char *path, const void *bytes, size_t len, struct error *error)
{
    struct files_draft draft = {.fd = -1};

    if (!files_open_draft(&draft, path, error))
        return false;
    bool ok = files_write_all(draft.fd, bytes, len) == len
                  ? files_commit_draft(&draft, path, error)
                  : error_errno(error, "cannot write %s", path);
    files_close_draft(&draft);
    return ok;
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

int files_list(const char *folder, int (*is_wanted)(const struct dirent *), struct dirent ***names)
{
    return scandir(folder, names, is_wanted, by_bytes);
}

void files_sweep_drafts(const char *folder)
{
    DIR *listing = opendir(folder);
    char path[PATH_MAX];

    if (!listing)
        return;
    for (struct dirent *entry; (entry = readdir(listing));)
        if (fnmatch("*" FILES_UNFINISHED, entry->d_name, 0) == 0 &&
            files_join(path, folder, entry->d_name, NULL))
            remove_if_abandoned(path);
    closedir(listing);
}

size_t files_write_all(int fd, const void *bytes, size_t len)
{
    size_t done = 0;

    while (done < len) {
        ssize_t n = write(fd, (const char *)bytes + done, len - done);

        if (n >= 0)
            done += (size_t)n;
        else if (errno == EAGAIN) /* someone who shares the descriptor made it non-blocking */
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            break;
    }
    return done;
}

static bool make_one_folder(const char *path, mode_t mode, struct error *error)
{
    struct stat status;

    if (mkdir(path, mode) == 0)
        return true;
    int code = errno == EEXIST ? ENOTDIR : errno;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return true;
    errno = code;
    return error_errno(error, "cannot create the folder %s", path);
}

bool files_make_folder(const char *path, mode_t mode, struct error *error)
{
    char parent[PATH_MAX];

    for (size_t i = 1; path[0] && path[i] && i < sizeof parent; i++) {
        if (path[i] != '/' || path[i + strspn(path + i, "/")] == '\0')
            continue;
        memcpy(parent, path, i);
        parent[i] = '\0';
        if (!make_one_folder(parent, 0755, error))
            return false;
    }
    return make_one_folder(path, mode, error);
}

bool files_are_local(const char *path)
{
    static const uint32_t local[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC, TMPFS_MAGIC,     OVERLAYFS_SUPER_MAGIC};
    struct statfs status;

    if (statfs(path, &status) < 0)
        return false;
    for (size_t i = 0; i < ARRAY_LEN(local); i++)
        if ((uint32_t)status.f_type == local[i])
            return true;
    return false;
}

/*
 * Removes what it can in a folder. Returns 1 with *inner open on a folder that must be emptied
 * first, 0 once nothing is left, and -1 on failure.
 */
static int remove_entries(int folder, int *inner)
{
    int copy = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC), outcome = 0;
    DIR *listing = copy < 0 ? NULL : fdopendir(copy);

    if (!listing) {
        descriptors_close(&copy);
        return -1;
    }
    for (const struct dirent *entry; outcome == 0 && (entry = readdir(listing));) {
        const char *name = entry->d_name;

        if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || unlinkat(folder, name, 0) == 0 ||
            (errno == EISDIR && unlinkat(folder, name, AT_REMOVEDIR) == 0) || errno == ENOENT)
            continue;
        /* Its maker may have given it no permission to be read. */
        if (errno == ENOTEMPTY && (faccessat(folder, name, R_OK, 0) == 0 ||
                                   fchmodat(folder, name, 0700, AT_SYMLINK_NOFOLLOW) == 0))
            *inner = openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        outcome = *inner >= 0 ? 1 : -1;
    }
    closedir(listing);
    return outcome;
}

/* The folders above the one that is being emptied. */
struct trail {
    struct {
        dev_t device;
        ino_t inode;
    } * folders;
    size_t depth, room;
};

static bool note_descent(struct trail *trail, int from)
{
    struct stat status;

    if (trail->depth == trail->room) {
        void *folders = reallocarray(trail->folders, 2 * trail->room + 8, sizeof *trail->folders);

        if (!folders)
            return false;
        trail->folders = folders;
        trail->room = 2 * trail->room + 8;
    }
    if (fstat(from, &status) < 0)
        return false;
    trail->folders[trail->depth].device = status.st_dev;
    trail->folders[trail->depth++].inode = status.st_ino;
    return true;
}

/* If somebody has moved the folder meanwhile, what is above it now is not ours to empty. */
static int climb(struct trail *trail, int from)
{
    int above = openat(from, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;

    trail->depth--;
    if (above >= 0 &&
        (fstat(above, &status) < 0 || status.st_dev != trail->folders[trail->depth].device ||
         status.st_ino != trail->folders[trail->depth].inode)) {
        descriptors_close(&above);
        errno = ESTALE;
    }
    return above;
}

/* By descriptors and with no recursion, since a sandboxed worker can nest folders without end. */
static bool empty_folder(const char *path)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct trail trail = {0};
    bool is_done = false;

    while (folder >= 0) {
        int next = -1, outcome = remove_entries(folder, &next);

        is_done = outcome == 0 && trail.depth == 0;
        if (outcome == 0 && !is_done)
            next = climb(&trail, folder);
        if (outcome > 0 && !note_descent(&trail, folder))
            descriptors_close(&next);
        close(folder);
        folder = next;
    }
    free(trail.folders);
    return is_done;
}

bool files_remove_tree(const char *path)
{
    return remove(path) == 0 || errno == ENOENT || (empty_folder(path) && rmdir(path) == 0);
}
