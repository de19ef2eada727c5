#include "manifest/folder.h"

#include "base/files.h"
#include "base/text.h"
#include "manifest/executable.h"
#include "manifest/value.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    FOLDER_NAME_MAX = 64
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

static bool check_folder(const char *path, const char *name, struct error *error)
{
    struct stat status;

    if (stat(path, &status) < 0)
        return error_errno(error, "cannot read the folder %s", path);
    if (!S_ISDIR(status.st_mode))
        return error_set(error, "%s is not a folder; give the folder that holds program.toml",
                         path);
    return folder_name_valid(name) ||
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

static enum folder_state judge(struct folder *folder, char name[NAME_MAX + 1], struct error *error)
{
    char file[PATH_MAX];

    folder->parsed =
        find_name(folder->path, name, error) && check_folder(folder->path, name, error) &&
        files_join(file, folder->path, "program.toml", error) && read_text(folder, file, error) &&
        manifest_parse(&folder->manifest, folder->text.data, folder->text.len, file, name, error);
    if (!folder->parsed) {
        buffer_free(&folder->text);
        return FOLDER_INVALID;
    }
    if (!manifest_supported(&folder->manifest, file, error))
        return FOLDER_UNSUPPORTED;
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

bool folder_read(struct folder *folder, const char *path)
{
    *folder = (struct folder){.path = strdup(path), .text = {.limit = MANIFEST_MAX_BYTES}};
    if (folder->path && fill(folder))
        return true;
    folder_free(folder);
    errno = ENOMEM;
    return false;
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
