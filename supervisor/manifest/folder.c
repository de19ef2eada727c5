#include "manifest/folder.h"

#include "base/files.h"
#include "base/hash.h"
#include "base/text.h"
#include "manifest/executable.h"
#include "manifest/tree.h"
#include "manifest/value.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    FOLDER_NAME_MAX = 64,
    MAX_SOURCE_BYTES = 1 << 20
};

bool folder_name_valid(const char *name)
{
    return value_is_name(name, strlen(name), FOLDER_NAME_MAX, '-');
}

/* Skips any "/" and "/." at the end. What it writes is safe to print. */
static void last_part(const char *path, char name[NAME_MAX + 1])
{
    size_t end = strlen(path);

    while (end > 1 && (path[end - 1] == '/' || (path[end - 1] == '.' && path[end - 2] == '/')))
        end--;
    size_t start = end;
    while (start > 0 && path[start - 1] != '/')
        start--;
    text_escape(name, NAME_MAX + 1, path + start, end - start);
}

/* A link keeps its own name, which is the one that a catalog sees. Only dots are resolved. */
static bool find_name(const char *path, char name[NAME_MAX + 1], struct error *error)
{
    char real[PATH_MAX];

    last_part(path, name);
    if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
        return true;
    if (!realpath(path, real))
        return error_errno(error, "cannot read the folder %s", path);
    last_part(real, name);
    return true;
}

static bool check_folder(const struct folder *folder, const char *name, struct error *error)
{
    const char *path = folder->path;
    struct stat status;

    if (stat(path, &status) < 0)
        return error_errno(error, "cannot read the folder %s", path);
    if (!S_ISDIR(status.st_mode))
        return error_set(error, "%s is not a folder; give the folder that holds program.toml",
                         path);
    return folder->is_alone || folder_name_valid(name) ||
           error_set(error,
                     "%s: a catalog would ignore a folder named \"%s\"; rename it, with 1 to %d of "
                     "a-z, 0-9 and -",
                     path, name, FOLDER_NAME_MAX);
}

static bool read_text(struct folder *folder, const char *file, struct error *error)
{
    if (files_read(file, &folder->text, error))
        return true;
    if (errno == EFBIG)
        return manifest_too_large(file, error);
    folder->bare = errno == ENOENT;
    if (folder->bare)
        return error_set(error, "%s is missing; write one, as program.toml(5) describes", file);
    return false;
}

static bool read_executable(struct folder *folder, struct error *error)
{
    char target[NAME_MAX + 1], parent[PATH_MAX], file[PATH_MAX];
    uint64_t bytes;

    if (!executable_find(folder->path, folder->manifest.name, target, error) ||
        !files_join(parent, folder->path, target, error) ||
        !files_join(file, parent, folder->manifest.name, error) ||
        !executable_check(file, &bytes, error))
        return false;
    folder->code_bytes = bytes;
    folder->target = strdup(target);
    return folder->target || error_errno(error, "cannot read %s", file);
}

static bool check_probe(const struct folder *folder, struct error *error)
{
    const struct manifest *manifest = &folder->manifest;
    char path[PATH_MAX];
    struct stat status;

    if (!manifest->probe || folder->is_alone)
        return true;
    if (!files_join(path, folder->path, manifest->probe, error))
        return false;
    if (stat(path, &status) < 0)
        return error_errno(error, "cannot read its probe, %s", path);
    if (!S_ISREG(status.st_mode))
        return error_set(error, "its probe, %s, is not a regular file", path);
    return status.st_size <= manifest_request_limit(manifest) ||
           error_set(error, "its probe, %s, is larger than a request may be (%u bytes)", path,
                     manifest_request_limit(manifest));
}

static enum folder_state judge(struct folder *folder, char name[NAME_MAX + 1], struct error *error)
{
    char file[PATH_MAX];

    folder->parsed =
        find_name(folder->path, name, error) && check_folder(folder, name, error) &&
        files_join(file, folder->path, "program.toml", error) && read_text(folder, file, error) &&
        manifest_parse(&folder->manifest, folder->text.data, folder->text.len, file, name, error);
    if (!folder->parsed) {
        buffer_free(&folder->text);
        return FOLDER_INVALID;
    }
    if (!manifest_supported(&folder->manifest, file, error))
        return FOLDER_UNSUPPORTED;
    if (!check_probe(folder, error))
        return FOLDER_INVALID;
    if (manifest_has_command(&folder->manifest))
        return (folder->target = strdup("")) || error_errno(error, "cannot read %s", file)
                   ? FOLDER_OK
                   : FOLDER_INVALID;
    return read_executable(folder, error) ? FOLDER_OK : FOLDER_INVALID;
}

static bool fill(struct folder *folder)
{
    char name[NAME_MAX + 1];
    struct error error;

    errno = 0;
    folder->state = judge(folder, name, &error);
    if (folder->state != FOLDER_OK) {
        if (errno == ENOMEM) /* which is no verdict on the folder */
            return false;
        folder->problem = strdup(error.text);
        if (!folder->problem)
            return false;
    }
    folder->name = strdup(folder->manifest.name[0] ? folder->manifest.name : name);
    return folder->name != NULL;
}

static bool read_folder(struct folder *folder, const char *path, bool is_alone)
{
    *folder = (struct folder){
        .path = strdup(path), .is_alone = is_alone, .text = {.limit = MANIFEST_MAX_BYTES}};
    if (folder->path && fill(folder))
        return true;
    folder_free(folder);
    errno = ENOMEM;
    return false;
}

bool folder_read(struct folder *folder, const char *path)
{
    return read_folder(folder, path, false);
}

bool folder_read_alone(struct folder *folder, const char *path)
{
    return read_folder(folder, path, true);
}

bool folder_describe(struct folder *folder, const char *path, const char *text, struct error *error)
{
    *folder = (struct folder){.path = strdup(path), .is_alone = true};
    folder->parsed =
        manifest_parse(&folder->manifest, text, strlen(text), "its manifest", "", error);
    if (!folder->parsed)
        return false;
    folder->name = strdup(folder->manifest.name);
    return (folder->path && folder->name) || error_set(error, "out of memory");
}

static void mix_label(uint64_t *hash, const char *label)
{
    hash_mix(hash, "", 1);
    hash_mix(hash, label, strlen(label));
}

static bool is_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static void take_source(uint64_t *hash, char shown[FOLDER_SOURCE_SIZE], const char *text,
                        size_t len)
{
    while (len > 0 && is_space(text[len - 1]))
        len--;
    for (; len > 0 && is_space(*text); len--)
        text++;
    hash_mix(hash, text, len);
    text_escape(shown, FOLDER_SOURCE_SIZE, text, len);
}

/* As if source.hash held the executable's own hash, in 16 hexadecimal digits. */
static bool mix_executable(uint64_t *hash, const char *path, struct error *error)
{
    char digits[17];
    uint64_t own = HASH_START;
    int fd = executable_open(path, error);

    if (fd < 0)
        return false;
    bool ok = hash_mix_file(&own, fd) || error_errno(error, "cannot read %s", path);
    close(fd);
    snprintf(digits, sizeof digits, "%016" PRIx64, own);
    hash_mix(hash, digits, strlen(digits));
    return ok;
}

static bool mix_source(uint64_t *hash, char shown[FOLDER_SOURCE_SIZE], const char *folder,
                       const char *executable, struct error *error)
{
    struct buffer source = {.limit = MAX_SOURCE_BYTES};
    char path[PATH_MAX];
    bool ok = files_join(path, folder, "source.hash", error) && files_read(path, &source, error);

    if (ok)
        take_source(hash, shown, source.data, source.len);
    else if (errno == ENOENT)
        ok = mix_executable(hash, executable, error);
    buffer_free(&source);
    return ok;
}

/* Other hosts compute the same number, so every byte that goes into it is fixed. */
bool folder_identity(const struct folder *folder, const char *executable, struct identity *identity,
                     struct error *error)
{
    uint64_t hash = HASH_START;

    identity->source[0] = '\0';
    hash_mix(&hash, folder->text.data, folder->text.len);
    mix_label(&hash, "source=");
    if (!manifest_has_command(&folder->manifest) &&
        !mix_source(&hash, identity->source, folder->path, executable, error))
        return false;
    if (folder->manifest.param != 0) {
        mix_label(&hash, "param=");
        hash_mix(&hash, &folder->manifest.param, sizeof folder->manifest.param); /* little-endian */
    }
    identity->number = hash;
    return true;
}

bool folder_digest(const struct folder *folder, const char *root, uint64_t *digest,
                   struct error *error)
{
    char target[PATH_MAX];

    *digest = 0;
    return manifest_has_command(&folder->manifest) ||
           (files_join(target, root, folder->target, error) && tree_digest(target, digest, error));
}

const char *folder_state_name(enum folder_state state)
{
    static const char *const names[] = {
        [FOLDER_OK] = "ok",
        [FOLDER_INVALID] = "invalid",
        [FOLDER_UNSUPPORTED] = "unsupported",
    };

    return names[state];
}

void folder_free(struct folder *folder)
{
    free(folder->path);
    free(folder->name);
    free(folder->problem);
    free(folder->target);
    manifest_free(&folder->manifest);
    buffer_free(&folder->text);
    *folder = (struct folder){0};
}
