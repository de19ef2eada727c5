/* new: writes a program from the files in template/. */
#include "admin/admin.h"
#include "admin/print.h"
#include "base/array.h"
#include "base/files.h"
#include "manifest/manifest.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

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

static bool write_file(const char *folder, const struct template_file *file, const char *name,
                       struct error *error)
{
    const char *rest = file->text;
    struct buffer text = {.limit = MANIFEST_MAX_BYTES};
    char path[PATH_MAX];
    bool ok = true;

    for (const char *mark; (mark = strstr(rest, "@NAME@")); rest = mark + strlen("@NAME@"))
        ok &= buffer_append(&text, rest, (size_t)(mark - rest)) &&
              buffer_append(&text, name, strlen(name));
    ok = ((ok && buffer_append(&text, rest, strlen(rest))) || error_set(error, "out of memory")) &&
         files_join(path, folder, file->name, error) &&
         files_create(path, 0666, text.data, text.len, error);
    buffer_free(&text);
    return ok;
}

static bool write_program(const char *folder, const char *name, struct error *error)
{
    if (!manifest_name_valid(name))
        return error_set(error, "\"%s\" cannot name a program: use 1 to %d of a-z, 0-9 and -", name,
                         MESH_NAME_MAX);
    if (!is_empty(folder))
        return error_set(error, "%s exists and is not empty; choose another folder", folder);
    if (!files_make_folder(folder, 0777, error))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(template_files); i++)
        if (!write_file(folder, &template_files[i], name, error))
            return false;
    return true;
}

int run_new(struct invocation *in)
{
    const char *folder = in->operands[0];
    char path[PATH_MAX];
    struct error error;

    /* Resolved if it exists, so that `.` has its real name. */
    if (!realpath(folder, path))
        snprintf(path, sizeof path, "%s", folder);
    const char *name = basename(path);
    if (!write_program(folder, name, &error))
        return admin_fail(in, MESH_CALL_FAILED, error.text);
    if (!in->json) {
        printf("Wrote the program %s. Edit worker.c, and build it with: make -C ", name);
        print_text(stdout, folder, strlen(folder), "");
        putchar('\n');
    }
    return admin_done(in);
}
