#include "daemon/store/image.h"

#include "abi/task_file.h"
#include "base/array.h"
#include "base/cpus.h"
#include "base/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <fts.h>
#include <mesh/abi/node.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

bool image_prepare_store(const char *store, struct error *error)
{
    if (!files_make_folder(store, 0700, error))
        return false;
    DIR *listing = opendir(store);
    if (!listing)
        return error_errno(error, "cannot read %s", store);

    for (struct dirent *entry; (entry = readdir(listing));) {
        char path[PATH_MAX];

        /* Only names that we make: --state may have been pointed at a folder with other uses. */
        if (fnmatch("*.image-??????", entry->d_name, 0) == 0 &&
            files_join(path, store, entry->d_name, error))
            files_remove_tree(path);
    }
    closedir(listing);
    return true;
}

static bool copy_bytes(int in, int out, const char *from, const char *to, struct error *error)
{
    struct stat before, after;
    ssize_t n;

    if (fstat(in, &before) < 0)
        return error_errno(error, "cannot read %s", from);
    while ((n = sendfile(out, in, NULL, 1 << 24)) > 0)
        continue;
    if (n < 0 || fstat(in, &after) < 0)
        return error_errno(error, "cannot copy %s to %s", from, to);
    if (before.st_size != after.st_size || before.st_mtim.tv_sec != after.st_mtim.tv_sec ||
        before.st_mtim.tv_nsec != after.st_mtim.tv_nsec)
        return error_set(error, "%s changed while it was being copied; try again", from);
    return true;
}

static bool copy_file(const char *from, const char *to, mode_t mode, struct error *error)
{
    int in = open(from, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    if (in < 0)
        return error_errno(error, "cannot read %s", from);
    int out = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode & 0111 ? 0700 : 0600);
    bool ok = out >= 0 ? copy_bytes(in, out, from, to, error)
                       : error_errno(error, "cannot create %s", to);
    if (out >= 0 && close(out) < 0 && ok)
        ok = error_errno(error, "cannot write %s", to);
    close(in);
    return ok;
}

static bool copy_entry(const FTSENT *entry, const char *to, struct error *error)
{
    if (entry->fts_level > IMAGE_MAX_DEPTH)
        return error_set(error, "%s is deeper than the limit of %d folders", entry->fts_path,
                         IMAGE_MAX_DEPTH);
    switch (entry->fts_info) {
    case FTS_D:
        return mkdir(to, 0700) == 0 || error_errno(error, "cannot create %s", to);
    case FTS_F:
        return copy_file(entry->fts_path, to, entry->fts_statp->st_mode, error);
    case FTS_DC:
        return error_set(error, "%s is a link to a folder that contains it", entry->fts_path);
    case FTS_DNR:
    case FTS_ERR:
    case FTS_NS:
        errno = entry->fts_errno;
        return error_errno(error, "cannot read %s", entry->fts_path);
    default: /* leaving a folder; or a socket, device or dangling link, which has no bytes */
        return true;
    }
}

/* Links are followed, since what they point to may be overwritten too. */
static bool copy_tree(char *from, const char *to, struct error *error)
{
    FTS *walk = fts_open((char *[]){from, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    bool ok = true;
    int files = 0;

    if (!walk)
        return error_errno(error, "cannot read %s", from);
    for (FTSENT *entry; ok && (entry = fts_read(walk));) {
        char path[PATH_MAX];

        if (entry->fts_info != FTS_DP && ++files > IMAGE_MAX_FILES)
            ok = error_set(error, "%s has more than the limit of %d files; keep data beside it",
                           from, IMAGE_MAX_FILES);
        else
            ok = files_join(path, to, entry->fts_path + strlen(from), error) &&
                 copy_entry(entry, path, error);
    }
    if (ok && errno != 0)
        ok = error_errno(error, "cannot read %s", from);
    fts_close(walk);
    return ok;
}

static bool fill(struct image *image, const struct folder *folder, struct error *error)
{
    char from[PATH_MAX], to[PATH_MAX], path[PATH_MAX];

    if (!files_join(path, image->path, "program.toml", error) ||
        !files_create(path, 0600, folder->text.data, folder->text.len, error) ||
        !files_join(from, folder->path, folder->target, error) ||
        !files_join(to, image->path, folder->target, error) || !copy_tree(from, to, error) ||
        !files_join(path, to, folder->name, error))
        return false;
    if (!(image->executable = strdup(path)))
        return error_errno(error, "cannot copy %s", from);
    return folder_identity(folder, image->executable, &image->identity, error);
}

static void image_free(struct image *image)
{
    folder_free(&image->folder);
    free(image->path);
    free(image->executable);
    free(image);
}

static uint32_t count_nodes(const struct manifest *manifest)
{
    if (manifest->nodes != MANIFEST_NODES_FIT)
        return manifest->nodes;
    /* Only process isolation tells us beforehand that the worker is not a plain one. */
    uint32_t cpus = cpus_fit(),
             most = manifest->process_isolation ? TASK_FILE_NODES : MESH_PROG_MAX_NODES;
    return cpus < most ? cpus : most;
}

struct image *image_create(const char *store, struct folder *folder, struct error *error)
{
    struct image *image = calloc(1, sizeof *image);

    if (!image || asprintf(&image->path, "%s/%s.image-XXXXXX", store, folder->name) < 0) {
        error_errno(error, "cannot copy %s", folder->path);
        free(image);
        return NULL;
    }
    if (!mkdtemp(image->path)) {
        error_errno(error, "cannot create a folder in %s", store);
    } else if (!fill(image, folder, error)) {
        files_remove_tree(image->path);
    } else {
        image->is_local = files_are_local(folder->path) && files_are_local(image->path);
        image->nodes = count_nodes(&folder->manifest);
        image->folder = *folder;
        *folder = (struct folder){0};
        return image;
    }
    image_free(image);
    return NULL;
}

static void remove_copy(struct job *job)
{
    files_remove_tree(CONTAINER_OF(job, struct image, removal)->path);
}

static void on_removed(struct job *job)
{
    image_free(CONTAINER_OF(job, struct image, removal));
}

void image_discard(struct image *image, struct lane *lane)
{
    image->removal = (struct job){.work = remove_copy, .done = on_removed};
    lane_add(lane, &image->removal);
}
