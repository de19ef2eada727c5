#include "admin/libraries.h"

#include "admin/capture.h"
#include "base/files.h"
#include "manifest/executable.h"
#include "sandbox/grants.h"
#include "sandbox/lacks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ARROW " => "

enum {
    LONGEST_LISTING = 1 << 20
};

struct survey {
    const struct folder *folder;
    char root[PATH_MAX];       /* the folder, with no links in its path */
    char executable[PATH_MAX]; /* as the user would name it */
    struct grants grants;      /* if it has a sandbox */
    char missing[256];         /* the names so far */
    struct error *error;
};

static bool list_libraries(const struct survey *survey, char *loader, struct buffer *listing,
                           int *status)
{
    const struct folder *folder = survey->folder;
    char executable[PATH_MAX];

    /* Relative, so that what is found beside it can be told from what is found elsewhere. */
    if (!files_join(executable, folder->target, folder->name, survey->error))
        return false;
    char *search_path = executable_library_path(executable, &folder->manifest);
    const struct capture_plan plan = {
        .argv = (char *[]){loader, executable, NULL},
        .envp = (char *[]){"LD_TRACE_LOADED_OBJECTS=1", search_path, NULL},
        .folder = survey->root,
        .takes_errors = true};
    bool ok = search_path ? capture_run(&plan, listing, status, survey->error)
                          : error_set(survey->error, "out of memory");
    free(search_path);
    return ok;
}

static bool is_granted(const struct grants *grants, const char *library)
{
    char real[PATH_MAX];

    for (size_t i = 0; i < grants->count; i++)
        if (realpath(grants->list[i].path, real) && files_contain(real, library))
            return true;
    return false;
}

/* The loader has found it from here, but a worker runs from an image, perhaps in a sandbox. */
static bool check_reach(const struct survey *survey, const char *found)
{
    const struct folder *folder = survey->folder;
    char path[PATH_MAX], target[PATH_MAX], above[PATH_MAX], real[PATH_MAX];

    if (!files_join(path, found[0] == '/' ? "" : survey->root, found + (found[0] == '/'),
                    survey->error) ||
        !files_join(target, survey->root, folder->target, survey->error) ||
        !files_join(above, target, "..", survey->error))
        return false;
    if (!realpath(path, real))
        return error_errno(survey->error, "cannot find %s", path);
    if (files_contain(above, path) && !files_contain(target, real))
        return error_set(survey->error,
                         "%s needs %s, which a load does not copy; put it beside the executable",
                         survey->executable, real);
    if (files_contain(target, path) || !folder->manifest.sandbox ||
        is_granted(&survey->grants, real))
        return true;
    return error_set(survey->error,
                     "%s needs a library, but " LACKS_ADVICE ", or put it beside the executable",
                     survey->executable, real);
}

static void note_missing(struct survey *survey, const char *name)
{
    size_t used = strlen(survey->missing);

    snprintf(survey->missing + used, sizeof survey->missing - used, "%s%s", used ? ", " : "", name);
}

/* "NAME => not found", "NAME => PATH (ADDRESS)", or "PATH (ADDRESS)" if the name is the path. */
static bool check_entry(struct survey *survey, char *entry)
{
    char *arrow = strstr(entry, ARROW), *found = arrow ? arrow + strlen(ARROW) : entry;
    char *address = strrchr(found, '(');

    if (arrow && strcmp(found, "not found") == 0) {
        *arrow = '\0';
        note_missing(survey, entry);
        return true;
    }
    if (!address || !strchr(found, '/')) /* the kernel's own has no file */
        return true;
    address[-1] = '\0';
    return check_reach(survey, found);
}

/* A library that lacks a version is an error at a start, though not in a listing. */
static bool is_fatal(const char *remark, int status)
{
    return status != 0 || (strstr(remark, "not found") && !strstr(remark, "weak version"));
}

static bool check_listing(struct survey *survey, char *listing, int status)
{
    char *rest;

    for (char *line = strtok_r(listing, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        if (line[0] != '\t' && is_fatal(line, status))
            return error_set(survey->error, "%s cannot be loaded: %s", survey->executable, line);
        if (line[0] == '\t' && !check_entry(survey, line + 1))
            return false;
    }
    if (survey->missing[0])
        return error_set(survey->error,
                         "%s needs %s, which cannot be found; install that, or put it beside the "
                         "executable",
                         survey->executable, survey->missing);
    return status == 0 ||
           error_set(survey->error, "the dynamic loader fails on %s; it or a library is damaged",
                     survey->executable);
}

static bool ask_loader(struct survey *survey, char *loader)
{
    const struct manifest *manifest = &survey->folder->manifest;
    struct buffer listing = {.limit = LONGEST_LISTING};
    int status = 0;
    bool ok = (!manifest->sandbox ||
               grants_list(&survey->grants, manifest,
                           &(struct grant_places){.folder = survey->root}, survey->error)) &&
              list_libraries(survey, loader, &listing, &status) &&
              check_listing(survey, listing.data, status);

    grants_free(&survey->grants);
    buffer_free(&listing);
    return ok;
}

bool libraries_check(const struct folder *folder, struct error *error)
{
    struct survey survey = {.folder = folder, .error = error};
    struct executable_linking ours, its;
    struct stat our_loader, its_loader;
    char target[PATH_MAX];

    if (manifest_has_command(&folder->manifest))
        return true;
    if (!realpath(folder->path, survey.root))
        return error_errno(error, "cannot find %s", folder->path);
    if (!files_join(target, folder->path, folder->target, error) ||
        !files_join(survey.executable, target, folder->name, error) ||
        !executable_read_linking(survey.executable, &its, error) ||
        !executable_read_linking("/proc/self/exe", &ours, error))
        return false;
    if (its.loader[0] != '/')
        return true;
    if (stat(its.loader, &its_loader) < 0)
        return error_errno(error, "%s needs the dynamic loader %s", survey.executable, its.loader);
    bool can_ask = !its.has_auditor && stat(ours.loader, &our_loader) == 0 &&
                   files_are_same(&our_loader, &its_loader);
    return !can_ask || ask_loader(&survey, ours.loader);
}
