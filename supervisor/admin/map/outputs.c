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
#include <unistd.h>

#define GROUP_NS (200 * NS_PER_MS)

/* Runs that share a results file are one batch. */
static uint64_t identify_batch(const struct map_options *options)
{
    char results[PATH_MAX];
    const uint64_t run[] = {(uint64_t)getpid(), clock_now()};

    if (options->results && realpath(options->results, results))
        return hash_contents(results, strlen(results));
    return hash_contents(run, sizeof run);
}

bool map_outputs_open(struct map_outputs *outputs, const struct map_options *options, int results,
                      struct error *error)
{
    const char *path = outputs->path = options->out_dir;
    struct map_places *places = &outputs->places;
    struct stat status;

    places->options = options;
    places->batch = identify_batch(options);
    if (fstat(results, &places->results) < 0)
        return error_errno(error, "cannot examine where the results go");
    if (!files_make_folder(path, 0777, error))
        return false;
    if ((places->root = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        fstat(places->root, &status) < 0)
        return error_errno(error, "cannot open the folder %s", path);
    outputs->device = status.st_dev;
    /* Before any output is written, or a failure to store it could go unreported. */
    outputs->sync_fd = openat(places->root, ".", O_RDONLY | O_CLOEXEC);
    return true;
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
    if (outputs->folder >= 0 && outputs->folder != outputs->places.root)
        close(outputs->folder);
    outputs->folder = -1;
}

static bool enter_folder(struct map_outputs *outputs, const struct map_place *place,
                         struct error *error)
{
    char name[PATH_MAX], *rest;
    struct stat status;

    *(char *)mempcpy(name, place->rooted, (size_t)(place->name - 1 - place->rooted)) = '\0';
    if (outputs->folder >= 0 && strcmp(name, outputs->folder_name) == 0)
        return true;
    leave_folder(outputs);
    memcpy(outputs->folder_name, name, strlen(name) + 1);
    outputs->folder = outputs->places.root;
    for (char *part = strtok_r(name, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
        int inner = open_or_make(outputs->folder, part), code = errno;

        leave_folder(outputs);
        outputs->folder = inner;
        errno = code;
        if (inner < 0 && (errno == ENOTDIR || errno == ELOOP))
            return map_place_refuse_parent(place, part, error);
        if (inner < 0)
            return error_errno(error, "cannot write %s", place->shown);
    }
    outputs->spans_devices |=
        fstat(outputs->folder, &status) < 0 || status.st_dev != outputs->device;
    return true;
}

/* Machines may share the file system, so it is random. A kill can leave a file with this name. */
static bool name_draft(int folder, struct map_draft *draft)
{
    uint64_t number;

    if (getrandom(&number, sizeof number, 0) != sizeof number ||
        (draft->folder = fcntl(folder, F_DUPFD_CLOEXEC, 0)) < 0)
        return false;
    snprintf(draft->name, sizeof draft->name, ".meshadm-%016" PRIx64 FILES_UNFINISHED, number);
    return true;
}

static bool open_draft(int folder, struct map_draft *draft)
{
    *draft = (struct map_draft){.is_open = true,
                                .fd = openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0666),
                                .folder = -1};
    if (draft->fd < 0 && errno == EOPNOTSUPP && name_draft(folder, draft))
        draft->fd = openat(folder, draft->name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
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

static bool link_unnamed(int fd, int folder, const char *name)
{
    char self[32];

    snprintf(self, sizeof self, "/proc/self/fd/%d", fd);
    return linkat(AT_FDCWD, self, folder, name, AT_SYMLINK_FOLLOW) == 0;
}

/* Fails with EEXIST if anything has the name, even a link that leads nowhere. */
static bool give_name(int folder, const struct map_draft *draft, const char *name)
{
    if (!draft->name[0])
        return link_unnamed(draft->fd, folder, name);
    /* A file system that is shared reports a failed write when a descriptor is closed. */
    return close(dup(draft->fd)) == 0 &&
           (renameat2(draft->folder, draft->name, folder, name, RENAME_NOREPLACE) == 0 ||
            (errno == EINVAL && linkat(draft->folder, draft->name, folder, name, 0) == 0));
}

/* By a rename, so that the name has the old file or the new one, whatever fails. */
static bool take_name(int folder, struct map_draft *draft, const char *name)
{
    return (draft->name[0] ||
            (name_draft(folder, draft) && link_unnamed(draft->fd, folder, draft->name))) &&
           renameat(draft->folder, draft->name, folder, name) == 0;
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

static bool is_sealed_as(int fd, const struct map_place *place)
{
    struct map_seal seal;

    return map_seal_read(fd, &seal) && seal.author == map_place_seal(place).author;
}

static bool settle_clash(struct map_outputs *outputs, struct map_draft *draft,
                         const struct map_place *place, struct error *error)
{
    int fd = map_place_open(place, outputs->folder);
    enum map_right right = map_place_judge(place, fd, error);
    bool is_same = right != MAP_MAY_REPLACE && fd >= 0 && hold_the_same(fd, draft->fd);

    if (is_same && !is_sealed_as(fd, place))
        outputs->written_hash = 0;
    descriptors_close(&fd);
    if (right == MAP_MAY_REPLACE)
        return take_name(outputs->folder, draft, place->name) ||
               error_errno(error, "cannot write %s", place->shown);
    errno = EEXIST;
    return is_same;
}

static bool finish(struct map_outputs *outputs, struct map_draft *draft,
                   const struct map_place *place, struct error *error)
{
    memcpy(outputs->written, place->shown, strlen(place->shown) + 1);
    map_seal_write(draft->fd, map_place_seal(place));
    if (outputs->written_hash != 0 && give_name(outputs->folder, draft, place->name))
        return true;
    if (outputs->written_hash != 0 && errno == EEXIST)
        return settle_clash(outputs, draft, place, error);
    return error_errno(error, "cannot write %s", place->shown);
}

static bool write_piece(struct map_outputs *outputs, const struct map_input *input,
                        struct map_draft *draft, const mesh_reply *piece, struct error *error)
{
    bool is_first = !draft->is_open;
    struct map_place place;

    if (!map_place_find(&place, &outputs->places, input, error))
        return false;
    if ((is_first || !piece->more) && !enter_folder(outputs, &place, error))
        return false;
    if ((is_first && !open_draft(outputs->folder, draft)) ||
        files_write_all(draft->fd, piece->data, piece->len) != piece->len)
        return error_errno(error, "cannot write %s", place.shown);
    if (piece->more)
        return true;
    outputs->written_hash =
        is_first ? hash_contents(piece->data, piece->len) : hash_file_contents(draft->fd);
    return finish(outputs, draft, &place, error);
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
    struct map_place place;

    return map_place_find(&place, &outputs->places, input, NULL) &&
           fstatat(outputs->places.root, place.rooted + 1, status, AT_SYMLINK_NOFOLLOW) == 0;
}

void map_outputs_remove(struct map_outputs *outputs, const struct map_input *input, uint64_t hash)
{
    struct map_place place;
    struct stat status;

    if (!map_outputs_find(outputs, input, &status) ||
        !map_place_find(&place, &outputs->places, input, NULL) ||
        map_place_is_input(&place, &status) || !enter_folder(outputs, &place, NULL))
        return;
    int fd = map_place_open(&place, outputs->folder);
    if (fd < 0)
        return;
    if (hash != 0 && hash_file_contents(fd) == hash)
        unlinkat(outputs->folder, place.name, 0);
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
    descriptors_close(&outputs->places.root);
}
