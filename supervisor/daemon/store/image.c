#include "daemon/store/image.h"

#include "abi/task_file.h"
#include "base/array.h"
#include "base/cpus.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/record.h"
#include "base/text.h"
#include "manifest/tree.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <mesh/abi/node.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RECORD "image.record"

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
    /* Only process isolation tells us in advance that the worker uses our SDK. */
    uint32_t cpus = cpus_fit(),
             most = manifest->process_isolation ? TASK_FILE_NODES : MESH_PROG_MAX_NODES;
    return cpus < most ? cpus : most;
}

static uint64_t manifest_digest(const struct folder *folder)
{
    uint64_t digest = HASH_START;

    hash_mix(&digest, folder->text.data, folder->text.len);
    return digest;
}

/* That is this executable, or the one that has replaced it: see command/worker.h. */
static bool find_command_worker(char path[PATH_MAX], struct error *error)
{
    static const char replaced[] = " (deleted)";
    ssize_t len = readlink("/proc/self/exe", path, PATH_MAX - 1);

    if (len < 0)
        return error_errno(error, "cannot find meshvisord's own executable, which runs commands");
    path[len] = '\0';
    if ((size_t)len > strlen(replaced) && strcmp(path + len - strlen(replaced), replaced) == 0)
        path[(size_t)len - strlen(replaced)] = '\0';
    return true;
}

bool image_find_executable(const struct folder *folder, const char *root, char path[PATH_MAX],
                           struct error *error)
{
    char target[PATH_MAX];

    if (manifest_has_command(&folder->manifest))
        return find_command_worker(path, error);
    return files_join(target, root, folder->target, error) &&
           files_join(path, target, folder->name, error);
}

/* Fills in what follows from the image's files, which are in place. */
static bool examine(struct image *image, const struct folder *folder, struct error *error)
{
    char path[PATH_MAX];

    if (!image_find_executable(folder, image->path, path, error))
        return false;
    if (!(image->executable = strdup(path)))
        return error_errno(error, "cannot read %s", path);
    image->is_local = files_are_local(folder->path) && files_are_local(image->path);
    image->nodes = count_nodes(&folder->manifest);
    image->holders = 1;
    if (!folder_digest(folder, image->path, &image->files_digest, error))
        return false;
    image->hash = manifest_digest(folder);
    hash_mix(&image->hash, &image->files_digest, sizeof image->files_digest);
    return true;
}

static bool write_record(const struct image *image, const struct folder *folder,
                         struct error *error)
{
    Meshpb__StoredImage record = MESHPB__STORED_IMAGE__INIT;
    char path[PATH_MAX];

    record.name = folder->name;
    record.folder = folder->path;
    record.target = folder->target;
    record.identity = image->identity.number;
    record.source = (char *)image->identity.source;
    record.files_digest = image->files_digest;
    record.manifest_digest = manifest_digest(folder);
    record.code_bytes = folder->code_bytes;
    return files_join(path, image->path, RECORD, error) &&
           record_write(path, &record_image, &record.base, error);
}

static bool fill(struct image *image, const struct folder *folder, struct error *error)
{
    char from[PATH_MAX], to[PATH_MAX], path[PATH_MAX];

    return files_join(path, image->path, "program.toml", error) &&
           files_create(path, 0600, folder->text.data, folder->text.len, error) &&
           files_sync(path, error) && files_join(from, folder->path, folder->target, error) &&
           files_join(to, image->path, folder->target, error) &&
           (manifest_has_command(&folder->manifest) || tree_copy(from, TREE_TARGET, to, error)) &&
           examine(image, folder, error) &&
           folder_identity(folder, image->executable, &image->identity, error) &&
           write_record(image, folder, error);
}

struct image *image_create(const char *store, struct folder *folder, struct image **remains,
                           struct error *error)
{
    struct image *image = calloc(1, sizeof *image);

    *remains = NULL;
    if (!image || asprintf(&image->path, "%s/%s.image-XXXXXX", store, folder->name) < 0) {
        error_errno(error, "cannot copy %s", folder->path);
        free(image);
        return NULL;
    }
    if (!mkdtemp(image->path)) {
        error_errno(error, "cannot create a folder in %s", store);
    } else if (fill(image, folder, error) && files_sync(store, error)) {
        image->folder = *folder;
        *folder = (struct folder){0};
        return image;
    } else if (!files_remove_tree(image->path)) {
        image->holders = 1;
        *remains = image;
        return NULL;
    }
    image_free(image);
    return NULL;
}

struct image *image_borrow(struct folder *folder, const char *path, const char *executable,
                           struct error *error)
{
    struct image *image = calloc(1, sizeof *image);

    if (!image || !(image->path = strdup(path)) || !(image->executable = strdup(executable))) {
        free(image ? image->path : NULL);
        free(image);
        error_set(error, "out of memory");
        return NULL;
    }
    if (folder->target && !folder_identity(folder, executable, &image->identity, error)) {
        image_free(image);
        return NULL;
    }
    image->is_borrowed = true;
    image->repute = IMAGE_PASSED_PROBE; /* it is no release, and replaces nothing */
    image->is_local = files_are_local(folder->path) && files_are_local(executable);
    image->nodes = count_nodes(&folder->manifest);
    image->holders = 1;
    image->folder = *folder;
    *folder = (struct folder){0};
    return image;
}

static bool recall(struct image *image, const Meshpb__StoredImage *record, struct error *error)
{
    struct folder *folder = &image->folder;
    char path[PATH_MAX];

    *folder = (struct folder){.path = strdup(record->folder),
                              .name = strdup(record->name),
                              .text = {.limit = MANIFEST_MAX_BYTES},
                              .target = strdup(record->target),
                              .code_bytes = record->code_bytes};
    image->identity.number = record->identity;
    text_escape(image->identity.source, FOLDER_SOURCE_SIZE, record->source, strlen(record->source));
    if (!folder->path || !folder->name || !folder->target)
        return error_errno(error, "cannot open the image %s", image->path);
    if (!files_join(path, image->path, "program.toml", error) ||
        !files_read(path, &folder->text, error))
        return false;
    folder->parsed = manifest_parse(&folder->manifest, folder->text.data, folder->text.len, path,
                                    folder->name, error);
    if (!folder->parsed || !manifest_supported(&folder->manifest, path, error) ||
        !examine(image, folder, error))
        return false;
    return (image->files_digest == record->files_digest &&
            manifest_digest(folder) == record->manifest_digest) ||
           error_set(error, "the image %s is damaged: its files have changed", image->path);
}

struct image *image_open(const char *path, struct error *error)
{
    char file[PATH_MAX];
    Meshpb__StoredImage *record =
        files_join(file, path, RECORD, error) ? record_read(file, &record_image, error) : NULL;

    if (!record)
        return NULL;
    struct image *image = calloc(1, sizeof *image);
    bool ok = image && (image->path = strdup(path)) != NULL;
    ok = ok ? recall(image, record, error) : error_errno(error, "cannot open the image %s", path);
    record_free(record);
    if (!ok && image)
        image_free(image);
    return ok ? image : NULL;
}

static bool same_place(const struct folder *a, const struct folder *b)
{
    return strcmp(a->path, b->path) == 0 && strcmp(a->target, b->target) == 0;
}

bool image_matches(const struct image *image, const struct folder *folder)
{
    uint64_t digest;

    return same_place(&image->folder, folder) &&
           image->folder.manifest.digest == folder->manifest.digest &&
           folder_digest(folder, folder->path, &digest, NULL) && digest == image->files_digest;
}

bool image_same_code(const struct image *a, const struct image *b)
{
    return same_place(&a->folder, &b->folder) && a->files_digest == b->files_digest &&
           a->folder.manifest.worker_digest == b->folder.manifest.worker_digest;
}

bool image_same(const struct image *a, const struct image *b)
{
    return image_same_code(a, b) && a->folder.manifest.digest == b->folder.manifest.digest;
}

struct image_label image_label(const struct image *image)
{
    const char *source = image->identity.source;
    struct image_label label;

    snprintf(label.text, sizeof label.text, "image %016" PRIx64 " (hash %016" PRIx64 "%s%s)",
             image->identity.number, image->hash, source[0] ? ", source " : "", source);
    return label;
}

void image_sweep(const char *store, bool (*keep)(const char *name, void *context), void *context)
{
    DIR *listing = opendir(store);
    char path[PATH_MAX];

    if (!listing)
        return;
    for (struct dirent *entry; (entry = readdir(listing));) {
        /* Only names that we make: --state may have been pointed at a folder with other uses. */
        if (fnmatch("*.image-??????", entry->d_name, 0) == 0 && !keep(entry->d_name, context) &&
            files_join(path, store, entry->d_name, NULL))
            files_remove_tree(path);
    }
    closedir(listing);
}

const char *image_name(const struct image *image)
{
    return strcmp(image->path, image->folder.path) == 0 ? "" : strrchr(image->path, '/') + 1;
}

struct image *image_hold(struct image *image)
{
    if (image)
        image->holders++;
    return image;
}

static bool remove_copy(struct cleanup *cleanup)
{
    const struct image *image = CONTAINER_OF(cleanup, struct image, removal);

    return image->is_borrowed || files_remove_tree(image->path);
}

static void on_removed(struct cleanup *cleanup)
{
    image_free(CONTAINER_OF(cleanup, struct image, removal));
}

void image_release(struct image *image, struct job_thread *thread)
{
    if (!image || --image->holders > 0)
        return;
    image->removal = (struct cleanup){.attempt = remove_copy, .end = on_removed};
    cleanup_start(&image->removal, thread);
}

void image_replace(struct image **holder, struct image *image, struct job_thread *thread)
{
    struct image *old = *holder;

    *holder = image_hold(image);
    image_release(old, thread);
}
