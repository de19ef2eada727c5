/* new: writes a program from the files in template/. */
#include "admin/admin.h"
#include "admin/print.h"
#include "admin/python.h"
#include "base/array.h"
#include "base/files.h"
#include "manifest/manifest.h"
#include "sandbox/sandbox.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#define SCRIPT "worker.py"

static const struct template_file {
    const char *name, *text;
} template_files[] = {
#include "supervisor/admin/template.inc"
};

static bool is_empty(const char *path)
{
    DIR *listing = opendir(path);
    struct dirent *entry = NULL;

    while (listing && (entry = readdir(listing)) &&
           (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0))
        continue;
    if (listing)
        closedir(listing);
    return !entry;
}

struct language {
    const char *source;
    const char *compiler, *flags, *runtime; /* for the Makefile; NULL if it needs none */
};

static const struct language in_c = {"worker.c", "$(CC)", "CFLAGS", "-static-libgcc "};
/* libstdc++ throws with the shared libgcc, so a static one would be a second unwinder. */
static const struct language in_cpp = {"worker.cc", "$(CXX) -std=gnu++17", "CXXFLAGS", ""};
static const struct language in_python = {.source = SCRIPT};

/* What a template's marks become. */
struct fillings {
    const struct language *language;
    const char *name, *sandbox;
    const char *python; /* NULL for a program that is compiled */
    const char *keys;
};

/* If the text starts with a mark, moves past it and returns its filling. Otherwise NULL. */
static const char *take_mark(const char **text, const struct fillings *fillings)
{
    const struct language *language = fillings->language;
    const struct {
        const char *mark, *filling;
    } marks[] = {
        {"@NAME@", fillings->name},     {"@SANDBOX@", fillings->sandbox},
        {"@PYTHON@", fillings->python}, {"@KEYS@", fillings->keys},
        {"@SOURCE@", language->source}, {"@COMPILER@", language->compiler},
        {"@FLAGS@", language->flags},   {"@RUNTIME@", language->runtime},
    };

    for (size_t i = 0; i < ARRAY_LEN(marks); i++) {
        if (marks[i].filling && strncmp(*text, marks[i].mark, strlen(marks[i].mark)) == 0) {
            *text += strlen(marks[i].mark);
            return marks[i].filling;
        }
    }
    return NULL;
}

static bool fill_in(struct buffer *text, const char *rest, const struct fillings *fillings)
{
    bool ok = true;

    while (ok && *rest) {
        const char *filling = take_mark(&rest, fillings);

        ok = filling ? buffer_append(text, filling, strlen(filling))
                     : buffer_append(text, rest++, 1);
    }
    return ok;
}

static bool write_file(const char *folder, const struct template_file *file,
                       const struct fillings *fillings, struct error *error)
{
    struct buffer text = {.limit = MANIFEST_MAX_BYTES};
    char path[PATH_MAX];
    bool ok = (fill_in(&text, file->text, fillings) || error_set(error, "out of memory")) &&
              files_join(path, folder, file->name, error) &&
              files_create(path, strcmp(file->name, SCRIPT) == 0 ? 0777 : 0666, text.data, text.len,
                           error);

    buffer_free(&text);
    return ok;
}

static bool is_wanted(const struct template_file *file, const struct fillings *fillings)
{
    return strcmp(file->name, "program.toml") == 0 || strcmp(file->name, "sample") == 0 ||
           strcmp(file->name, fillings->language->source) == 0 ||
           (strcmp(file->name, "Makefile") == 0 && fillings->language->compiler);
}

/* Where the supervisor looks for the executable. An image gets a copy of what the link leads to. */
static bool link_script(const char *folder, const char *name, struct error *error)
{
    char target[NAME_MAX + 1], parent[PATH_MAX], path[PATH_MAX];
    struct utsname system;

    uname(&system);
    snprintf(target, sizeof target, "%s-unknown-linux-gnu", system.machine);
    return files_join(parent, folder, target, error) && files_make_folder(parent, 0777, error) &&
           files_join(path, parent, name, error) &&
           (symlink("../" SCRIPT, path) == 0 || error_errno(error, "cannot create %s", path));
}

static bool write_program(const char *folder, const struct fillings *fillings, struct error *error)
{
    const char *name = fillings->name;

    if (!manifest_name_valid(name))
        return error_set(error, "\"%s\" cannot name a program: use 1 to %d of a-z, 0-9 and -", name,
                         MESH_NAME_MAX);
    if (!is_empty(folder))
        return error_set(error, "%s exists and is not empty; choose another folder", folder);
    if (!files_make_folder(folder, 0777, error))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(template_files); i++)
        if (is_wanted(&template_files[i], fillings) &&
            !write_file(folder, &template_files[i], fillings, error))
            return false;
    return !fillings->python || link_script(folder, name, error);
}

/* With the key, a supervisor on this kernel would refuse the program. */
static void warn_of_no_sandbox(const char *name, const char *reason)
{
    struct error warning;

    error_set(&warning, "its manifest lacks sandbox = true, since %s", reason);
    print_complaint(name, warning.text);
}

static int write_and_tell(const struct invocation *in, const struct python *python)
{
    const char *folder = in->operands[0];
    char path[PATH_MAX];
    struct error error, why_not;
    bool is_sandboxed = sandbox_is_possible(&why_not);

    /* Resolved if it exists, so that `.` has its real name. */
    if (!realpath(folder, path))
        snprintf(path, sizeof path, "%s", folder);
    const char *name = basename(path);
    const struct fillings fillings = {
        in->in_python ? &in_python
        : in->in_cpp  ? &in_cpp
                      : &in_c,
        name,
        is_sandboxed ? "sandbox = true"
                     : "# The machine on which this was written could not have one.\n"
                       "# sandbox = true",
        python->path,
        /* Its first line is read_paths, which is a mistake without a sandbox. */
        is_sandboxed || !python->path ? python->keys : strchrnul(python->keys, '\n')};
    if (!write_program(folder, &fillings, &error))
        return admin_fail(in, MESH_CALL_FAILED, error.text);
    if (!is_sandboxed)
        warn_of_no_sandbox(name, why_not.text);
    if (!in->json) {
        printf("Wrote the program %s. Edit %s%s", name, fillings.language->source,
               fillings.language->compiler ? ", and build it with: make -C " : " in ");
        print_text(stdout, folder, strlen(folder), "");
        putchar('\n');
    }
    return admin_done(in);
}

int run_new(struct invocation *in)
{
    struct python python = {.keys = ""};
    struct error error;

    if (in->in_python && in->in_cpp)
        return admin_usage(in, "give --cpp or --python, not both");
    int code = !in->in_python || python_describe(&python, &error)
                   ? write_and_tell(in, &python)
                   : admin_fail(in, MESH_CALL_FAILED, error.text);

    buffer_free(&python.said);
    return code;
}
