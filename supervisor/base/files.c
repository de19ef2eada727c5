#include "base/files.h"

#include "base/array.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <linux/magic.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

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

bool files_sync(const char *path, struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    /* EINVAL: some file systems have no such thing for a folder. */
    bool ok = (fd >= 0 && (fsync(fd) == 0 || errno == EINVAL)) ||
              error_errno(error, "cannot write %s", path);

    if (fd >= 0)
        close(fd);
    return ok;
}

bool files_replace(const char *path, const void *bytes, size_t len, struct error *error)
{
    char unfinished[PATH_MAX];

    if (snprintf(unfinished, sizeof unfinished, "%s" FILES_UNFINISHED, path) >= PATH_MAX)
        return error_set(error, "cannot write %s: its path is too long", path);
    unlink(unfinished);
    if (files_create(unfinished, 0600, bytes, len, error) && files_sync(unfinished, error) &&
        (rename(unfinished, path) == 0 || error_errno(error, "cannot replace %s", path)))
        return files_sync(dirname(unfinished), error);
    unlink(unfinished);
    return false;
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

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

bool files_remove_tree(const char *path)
{
    struct stat status;

    return nftw(path, remove_one, 2, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) == 0 ||
           (lstat(path, &status) < 0 && errno == ENOENT);
}
