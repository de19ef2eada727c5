#include "admin/map/outputs.h"

#include "abi/clock.h"
#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct output {
    char rooted[PATH_MAX + 1]; /* the input's path: a slash before each part, and no "." */
    const char *name;          /* its last part */
    const void *bytes;
    size_t len;
};

bool map_outputs_open(struct map_outputs *outputs, const struct map_options *options,
                      uint64_t ours_since_ns, struct error *error)
{
    const char *path = outputs->path = options->out_dir;

    outputs->results = options->results;
    outputs->ours_since_ns = ours_since_ns;
    return files_make_folder(path, 0777, error) &&
           ((outputs->root = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC)) >= 0 ||
            error_errno(error, "cannot open the folder %s", path));
}

static bool place(const struct map_input *input, struct output *output, struct error *error)
{
    const char *end = input->text + input->len;
    char *to = output->rooted;

    output->name = NULL;
    for (const char *part = input->text; part < end;) {
        const char *slash = memchr(part, '/', (size_t)(end - part));
        size_t len = (size_t)((slash ? slash : end) - part);

        if (len == 2 && memcmp(part, "..", 2) == 0)
            return error_set(error, "a path with \"..\" has no place under --out-dir; give it "
                                    "as realpath does");
        if (len > 1 || (len == 1 && part[0] != '.')) {
            *to++ = '/';
            output->name = to;
            to = mempcpy(to, part, len);
        }
        part += len + (slash != NULL);
    }
    *to = '\0';
    return output->name || error_set(error, "it names no file");
}

bool map_outputs_check(const struct map_input *input, struct error *error)
{
    struct output output;

    return place(input, &output, error);
}

static int open_or_make(int parent, const char *name)
{
    const int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    int fd = openat(parent, name, flags);

    if (fd < 0 && errno == ENOENT && (mkdirat(parent, name, 0777) == 0 || errno == EEXIST))
        fd = openat(parent, name, flags);
    return fd;
}

static void leave_folder(struct map_outputs *outputs)
{
    if (outputs->folder >= 0 && outputs->folder != outputs->root)
        close(outputs->folder);
    outputs->folder = -1;
}

static bool enter_folder(struct map_outputs *outputs, const struct output *output,
                         struct error *error)
{
    char name[PATH_MAX], *rest;

    *(char *)mempcpy(name, output->rooted, (size_t)(output->name - 1 - output->rooted)) = '\0';
    if (outputs->folder >= 0 && strcmp(name, outputs->folder_name) == 0)
        return true;
    leave_folder(outputs);
    memcpy(outputs->folder_name, name, strlen(name) + 1);
    outputs->folder = outputs->root;
    for (char *part = strtok_r(name, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
        int inner = open_or_make(outputs->folder, part), code = errno;

        leave_folder(outputs);
        outputs->folder = inner;
        errno = code;
        if (inner < 0 && (errno == ENOTDIR || errno == ELOOP))
            return error_set(error, "cannot write %s: \"%s\" there is a link or a file",
                             outputs->written, part);
        if (inner < 0)
            return error_errno(error, "cannot write %s", outputs->written);
    }
    return true;
}

/* For file systems without O_TMPFILE. A kill can leave this name behind. */
static bool create_by_name(int folder, const struct output *output)
{
    char name[64];

    snprintf(name, sizeof name, ".meshadm-%d" FILES_UNFINISHED, getpid());
    unlinkat(folder, name, 0);
    int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return false;
    bool written = files_write_all(fd, output->bytes, output->len) == output->len;
    bool ok = close(fd) == 0 && written &&
              (renameat2(folder, name, folder, output->name, RENAME_NOREPLACE) == 0 ||
               (errno == EINVAL && linkat(folder, name, folder, output->name, 0) == 0));
    int code = errno;
    unlinkat(folder, name, 0);
    errno = code;
    return ok;
}

/* Fails with EEXIST if anything has the name, even a link that leads nowhere. */
static bool create(int folder, const struct output *output)
{
    int fd = openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    char self[32];

    if (fd < 0)
        return errno == EOPNOTSUPP && create_by_name(folder, output);
    snprintf(self, sizeof self, "/proc/self/fd/%d", fd);
    bool ok = files_write_all(fd, output->bytes, output->len) == output->len &&
              linkat(AT_FDCWD, self, folder, output->name, AT_SYMLINK_FOLLOW) == 0;
    int code = errno;
    close(fd);
    errno = code;
    return ok;
}

static bool holds_the_same(int folder, const struct output *output)
{
    int fd = openat(folder, output->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct buffer there = {.limit = output->len};

    if (fd < 0)
        return false;
    bool same = buffer_read_all(&there, fd) && there.len == output->len &&
                (there.len == 0 || memcmp(there.data, output->bytes, there.len) == 0);
    close(fd);
    buffer_free(&there);
    return same;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/*
 * Only "/a" and "a" can be two files with one place. So where both exist, what is there may be the
 * other's response; and it may always be an input itself, or the results.
 */
static bool is_leftover(const struct map_outputs *outputs, const struct output *output,
                        const struct stat *there)
{
    struct stat absolute, relative, results;
    bool has_absolute = stat(output->rooted, &absolute) == 0;
    bool has_relative = stat(output->rooted + 1, &relative) == 0;
    uint64_t made = clock_ns(there->st_mtim);

    if (outputs->results && stat(outputs->results, &results) == 0 && is_same_file(&results, there))
        return false;
    if (has_absolute && has_relative && !is_same_file(&absolute, &relative))
        return false;
    return made >= outputs->ours_since_ns && (has_absolute || has_relative) &&
           !is_same_file(has_absolute ? &absolute : &relative, there);
}

static bool settle_clash(struct map_outputs *outputs, const struct output *output,
                         struct error *error)
{
    struct stat there;
    bool is_file = fstatat(outputs->folder, output->name, &there, AT_SYMLINK_NOFOLLOW) == 0 &&
                   S_ISREG(there.st_mode);

    if (is_file && holds_the_same(outputs->folder, output))
        return true;
    if (is_file && is_leftover(outputs, output, &there))
        return (unlinkat(outputs->folder, output->name, 0) == 0 &&
                create(outputs->folder, output)) ||
               error_errno(error, "cannot write %s", outputs->written);
    error_set(error, "%s exists with other contents, perhaps another input's, and was kept",
              outputs->written);
    errno = EEXIST;
    return false;
}

bool map_outputs_write(struct map_outputs *outputs, const struct map_input *input,
                       const void *bytes, size_t len, struct error *error)
{
    struct output output;
    bool has_slash = outputs->path[strlen(outputs->path) - 1] == '/';

    output.bytes = bytes;
    output.len = len;
    if (!place(input, &output, error))
        return false;
    snprintf(outputs->written, sizeof outputs->written, "%s%s", outputs->path,
             output.rooted + has_slash);
    if (!enter_folder(outputs, &output, error))
        return false;
    if (create(outputs->folder, &output))
        return true;
    if (errno == EEXIST)
        return settle_clash(outputs, &output, error);
    return error_errno(error, "cannot write %s", outputs->written);
}

void map_outputs_close(struct map_outputs *outputs)
{
    leave_folder(outputs);
    if (outputs->root >= 0)
        close(outputs->root);
}
