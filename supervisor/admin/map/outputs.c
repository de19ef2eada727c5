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
    uint64_t author;           /* the hash of the batch and the input's name, or 0 for no seal */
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

/* For file systems without O_TMPFILE, which machines may share. A kill can leave this name. */
static int open_by_name(int folder, struct map_draft *draft)
{
    uint64_t number;

    if (getrandom(&number, sizeof number, 0) != sizeof number ||
        (draft->folder = fcntl(folder, F_DUPFD_CLOEXEC, 0)) < 0)
        return -1;
    snprintf(draft->name, sizeof draft->name, ".meshadm-%016" PRIx64 FILES_UNFINISHED, number);
    return openat(folder, draft->name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
}

static bool open_draft(int folder, struct map_draft *draft)
{
    *draft = (struct map_draft){.is_open = true,
                                .fd = openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0666),
                                .folder = -1};
    if (draft->fd < 0 && errno == EOPNOTSUPP)
        draft->fd = open_by_name(folder, draft);
    return draft->fd >= 0;
}

void map_outputs_discard(struct map_draft *draft)
{
    int code = errno;

    if (!draft->is_open)
        return;
    descriptors_close(&draft->fd);
    if (draft->name[0])
        unlinkat(draft->folder, draft->name, 0);
    descriptors_close(&draft->folder);
    draft->is_open = false;
    errno = code;
}

/* Fails with EEXIST if anything has the name, even a link that leads nowhere. */
static bool give_name(int folder, const struct map_draft *draft, const struct output *output)
{
    char self[32];

    /* A file system that is shared reports a failed write when a descriptor is closed. */
    if (draft->name[0])
        return close(dup(draft->fd)) == 0 &&
               (renameat2(draft->folder, draft->name, folder, output->name, RENAME_NOREPLACE) ==
                    0 ||
                (errno == EINVAL &&
                 linkat(draft->folder, draft->name, folder, output->name, 0) == 0));
    snprintf(self, sizeof self, "/proc/self/fd/%d", draft->fd);
    return linkat(AT_FDCWD, self, folder, output->name, AT_SYMLINK_FOLLOW) == 0;
}

/* Opens what is at an output's place, if that is a regular file. */
static int open_there(int folder, const struct output *output, struct stat *status)
{
    if (fstatat(folder, output->name, status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status->st_mode))
        return -1;
    return openat(folder, output->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

static bool hold_the_same(int one, int other)
{
    char a[32 * 1024], b[sizeof a];

    for (off_t at = 0;; at += (off_t)sizeof a) {
        ssize_t len = pread(one, a, sizeof a, at);

        if (len < 0 || pread(other, b, sizeof b, at) != len || memcmp(a, b, (size_t)len) != 0)
            return false;
        if ((size_t)len < sizeof a)
            return true;
    }
}

static bool settle_clash(struct map_outputs *outputs, const struct map_draft *draft,
                         const struct output *output, struct error *error)
{
    struct stat status;
    int fd = open_there(outputs->folder, output, &status);
    bool is_ours = fd >= 0 && is_sealed(fd, output);
    bool is_same = fd >= 0 && hold_the_same(fd, draft->fd);

    descriptors_close(&fd);
    if (!is_ours)
        outputs->written_hash = 0;
    if (is_same)
        return true;
    if (is_ours && outputs->resumes)
        return (unlinkat(outputs->folder, output->name, 0) == 0 &&
                give_name(outputs->folder, draft, output)) ||
               error_errno(error, "cannot write %s", outputs->written);
    error_set(error,
              "%s exists with other contents, which this batch is not known to have written, and "
              "was kept; move it away, and run this input again",
              outputs->written);
    errno = EEXIST;
    return false;
}

static bool finish(struct map_outputs *outputs, const struct map_input *input,
                   const struct map_draft *draft, struct output *output, struct error *error)
{
    /* The name as it was given, since "/a" and "a" can be two files with one place. */
    output->author = outputs->batch;
    if (output->author != 0) {
        hash_mix(&output->author, input->text, input->len);
        seal(draft->fd, output);
    }
    if (outputs->written_hash != 0 && give_name(outputs->folder, draft, output))
        return true;
    if (outputs->written_hash != 0 && errno == EEXIST)
        return settle_clash(outputs, draft, output, error);
    return error_errno(error, "cannot write %s", outputs->written);
}

static bool write_piece(struct map_outputs *outputs, const struct map_input *input,
                        struct map_draft *draft, const mesh_reply *piece, struct error *error)
{
    bool has_slash = outputs->path[strlen(outputs->path) - 1] == '/', is_first = !draft->is_open;
    struct output output;

    if (!place(input, &output, error))
        return false;
    snprintf(outputs->written, sizeof outputs->written, "%s%s", outputs->path,
             output.rooted + has_slash);
    if ((is_first || !piece->more) && !enter_folder(outputs, &output, error))
        return false;
    if ((is_first && !open_draft(outputs->folder, draft)) ||
        files_write_all(draft->fd, piece->data, piece->len) != piece->len)
        return error_errno(error, "cannot write %s", outputs->written);
    if (piece->more)
        return true;
    outputs->written_hash =
        is_first ? hash_contents(piece->data, piece->len) : hash_file_contents(draft->fd);
    return finish(outputs, input, draft, &output, error);
}

bool map_outputs_write(struct map_outputs *outputs, const struct map_input *input,
                       struct map_draft *draft, const mesh_reply *piece, struct error *error)
{
    bool ok = write_piece(outputs, input, draft, piece, error);

    if (!ok || !piece->more)
        map_outputs_discard(draft);
    return ok;
}

bool map_outputs_find(const struct map_outputs *outputs, const struct map_input *input,
                      struct stat *status)
{
    struct output output;

    return place(input, &output, NULL) &&
           fstatat(outputs->root, output.rooted + 1, status, AT_SYMLINK_NOFOLLOW) == 0;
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
    if (hash != 0 && hash_file_contents(fd) == hash)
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
