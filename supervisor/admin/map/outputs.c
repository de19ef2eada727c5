#include "admin/map/outputs.h"

#include "abi/clock.h"
#include "base/descriptors.h"
#include "base/files.h"
#include "base/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/xattr.h>
#include <unistd.h>

#define SEAL     "user.meshadm"
#define GROUP_NS (200 * NS_PER_MS)

struct output {
    char rooted[PATH_MAX + 1]; /* the input's path: a slash before each part, and no "." */
    const char *name;          /* its last part */
    const void *bytes;
    size_t len;
    uint64_t author; /* the hash of the batch and the input's name, or 0 for no seal */
};

bool map_outputs_open(struct map_outputs *outputs, const struct map_options *options,
                      struct error *error)
{
    const char *path = outputs->path = options->out_dir;
    char results[PATH_MAX];
    struct stat status;

    outputs->resumes = options->resume;
    if (options->results && realpath(options->results, results))
        outputs->batch = hash_contents(results, strlen(results));
    if (!files_make_folder(path, 0777, error))
        return false;
    if ((outputs->root = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        fstat(outputs->root, &status) < 0)
        return error_errno(error, "cannot open the folder %s", path);
    outputs->device = status.st_dev;
    /* Before any output is written, or a failure to store it could go unreported. */
    outputs->sync_fd = openat(outputs->root, ".", O_RDONLY | O_CLOEXEC);
    return true;
}

static bool place(const struct map_input *input, struct output *output, struct error *error)
{
    const char *end = input->text + input->len;
    char *to = output->rooted;

    output->name = "";
    if (input->len >= PATH_MAX)
        return error_set(error, "the name is too long");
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
    return output->name[0] || error_set(error, "it names no file");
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
    struct stat status;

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
    outputs->spans_devices |=
        fstat(outputs->folder, &status) < 0 || status.st_dev != outputs->device;
    return true;
}

/* With the file's time in it, so that any later write breaks it. */
static uint64_t seal_of(const struct output *output, struct timespec written)
{
    return output->author ^ clock_ns(written);
}

/*
 * The time is ours, since the kernel's stands still for milliseconds. Where the file system cannot
 * hold a seal, the file counts as somebody else's until it has its line.
 */
static void seal(int fd, const struct output *output)
{
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}};

    clock_gettime(CLOCK_REALTIME, &times[1]);
    uint64_t value = seal_of(output, times[1]);
    if (futimens(fd, times) == 0)
        fsetxattr(fd, SEAL, &value, sizeof value, 0);
}

static bool is_sealed(int fd, const struct output *output)
{
    struct stat status;
    uint64_t value;

    return output->author != 0 && fgetxattr(fd, SEAL, &value, sizeof value) == sizeof value &&
           fstat(fd, &status) == 0 && value == seal_of(output, status.st_mtim);
}

static bool fill(int fd, const struct output *output)
{
    if (files_write_all(fd, output->bytes, output->len) != output->len)
        return false;
    if (output->author != 0)
        seal(fd, output);
    return true;
}

/* For file systems without O_TMPFILE, which machines may share. A kill can leave this name. */
static bool create_by_name(int folder, const struct output *output)
{
    char name[64];
    uint64_t number;

    if (getrandom(&number, sizeof number, 0) != sizeof number)
        return false;
    snprintf(name, sizeof name, ".meshadm-%016" PRIx64 FILES_UNFINISHED, number);
    int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return false;
    bool written = fill(fd, output);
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
    bool ok =
        fill(fd, output) && linkat(AT_FDCWD, self, folder, output->name, AT_SYMLINK_FOLLOW) == 0;
    int code = errno;
    close(fd);
    errno = code;
    return ok;
}

/* Opens what is at an output's place, if that is a regular file. */
static int open_there(int folder, const struct output *output, struct stat *status)
{
    if (fstatat(folder, output->name, status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status->st_mode))
        return -1;
    return openat(folder, output->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

static bool holds_the_same(int fd, const struct output *output)
{
    struct buffer there = {.limit = output->len};
    bool same = buffer_read_all(&there, fd) && there.len == output->len &&
                (there.len == 0 || memcmp(there.data, output->bytes, there.len) == 0);

    buffer_free(&there);
    return same;
}

static bool settle_clash(struct map_outputs *outputs, const struct output *output,
                         struct error *error)
{
    struct stat status;
    int fd = open_there(outputs->folder, output, &status);
    bool is_ours = fd >= 0 && is_sealed(fd, output);
    bool is_same = fd >= 0 && holds_the_same(fd, output);

    descriptors_close(&fd);
    if (!is_ours)
        outputs->written_hash = 0;
    if (is_same)
        return true;
    if (is_ours && outputs->resumes)
        return (unlinkat(outputs->folder, output->name, 0) == 0 &&
                create(outputs->folder, output)) ||
               error_errno(error, "cannot write %s", outputs->written);
    error_set(error,
              "%s exists with other contents, which this batch is not known to have written, and "
              "was kept; move it away, and run this input again",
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
    /* The name as it was given, since "/a" and "a" can be two files with one place. */
    output.author = outputs->batch;
    if (output.author != 0)
        hash_mix(&output.author, input->text, input->len);
    if (!place(input, &output, error))
        return false;
    snprintf(outputs->written, sizeof outputs->written, "%s%s", outputs->path,
             output.rooted + has_slash);
    outputs->written_hash = hash_contents(bytes, len);
    if (!enter_folder(outputs, &output, error))
        return false;
    if (create(outputs->folder, &output))
        return true;
    if (errno == EEXIST)
        return settle_clash(outputs, &output, error);
    return error_errno(error, "cannot write %s", outputs->written);
}

bool map_outputs_find(const struct map_outputs *outputs, const struct map_input *input,
                      struct stat *status)
{
    struct output output;

    return place(input, &output, NULL) &&
           fstatat(outputs->root, output.rooted + 1, status, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool has_hash(int fd, uint64_t hash)
{
    struct buffer there = {.limit = MAP_LARGEST_FILE};
    bool has = buffer_read_all(&there, fd) && hash_contents(there.data, there.len) == hash;

    buffer_free(&there);
    return has;
}

/* As when a batch is resumed from inside the folder. */
static bool is_the_input(const struct map_input *input, const struct stat *there)
{
    char path[PATH_MAX];
    struct stat status;

    return map_inputs_path(input, path, NULL) && stat(path, &status) == 0 &&
           files_are_same(&status, there);
}

void map_outputs_remove(struct map_outputs *outputs, const struct map_input *input, uint64_t hash)
{
    struct output output;
    struct stat status;

    if (!map_outputs_find(outputs, input, &status) || is_the_input(input, &status) ||
        !place(input, &output, NULL) || !enter_folder(outputs, &output, NULL))
        return;
    int fd = open_there(outputs->folder, &output, &status);
    if (fd < 0)
        return;
    if (has_hash(fd, hash))
        unlinkat(outputs->folder, output.name, 0);
    close(fd);
}

static void *sync_group(void *argument)
{
    struct map_outputs *outputs = argument;

    if (outputs->syncs_all)
        sync();
    if (outputs->sync_fd >= 0 && syncfs(outputs->sync_fd) < 0)
        outputs->sync_failure = errno;
    return NULL;
}

static void begin_sync(struct map_outputs *outputs, size_t group)
{
    outputs->group = group;
    outputs->sync_at = clock_now() + GROUP_NS;
    outputs->syncs_all = outputs->sync_fd < 0 || outputs->spans_devices;
    outputs->has_thread = pthread_create(&outputs->thread, NULL, sync_group, outputs) == 0;
    if (!outputs->has_thread)
        sync_group(outputs);
}

/* Returns the group's size once it is over, and until then 0. */
static size_t end_sync(struct map_outputs *outputs, bool may_wait)
{
    size_t group = outputs->group;

    if (outputs->has_thread &&
        (may_wait ? pthread_join : pthread_tryjoin_np)(outputs->thread, NULL) != 0)
        return 0;
    outputs->has_thread = false;
    outputs->group = 0;
    return group;
}

bool map_outputs_sync(struct map_outputs *outputs, size_t waiting, bool is_last, size_t *ready,
                      struct error *error)
{
    *ready = outputs->path ? end_sync(outputs, is_last) : waiting;
    if (outputs->group > 0)
        return true;
    if (outputs->sync_failure == 0 && *ready < waiting && is_last) {
        begin_sync(outputs, waiting - *ready);
        *ready += end_sync(outputs, true);
    }
    if (outputs->sync_failure != 0) {
        errno = outputs->sync_failure;
        return error_errno(error, "cannot write to %s", outputs->path);
    }
    if (*ready < waiting && clock_now() >= outputs->sync_at)
        begin_sync(outputs, waiting - *ready);
    return true;
}

void map_outputs_close(struct map_outputs *outputs)
{
    end_sync(outputs, true);
    leave_folder(outputs);
    descriptors_close(&outputs->sync_fd);
    descriptors_close(&outputs->root);
}
