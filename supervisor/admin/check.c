/* check: judges folders as a load would, with no supervisor. */
#include "admin/admin.h"
#include "admin/libraries.h"
#include "admin/print.h"
#include "base/files.h"
#include "manifest/folder.h"

#include <inttypes.h>
#include <string.h>

struct finding {
    enum folder_state state;
    struct error problem;
    struct identity identity;
};

static struct finding judge(const struct folder *folder)
{
    struct finding finding = {.state = folder->state};
    char target[PATH_MAX], executable[PATH_MAX];
    uint64_t unused; /* the digest reads all that a load would copy, within the same limits */

    if (folder->state != FOLDER_OK)
        error_set(&finding.problem, "%s", folder->problem);
    else if (!files_join(target, folder->path, folder->target, &finding.problem) ||
             !files_join(executable, target, folder->name, &finding.problem) ||
             !folder_digest(folder, folder->path, &unused, &finding.problem) ||
             !folder_identity(folder, executable, &finding.identity, &finding.problem) ||
             !libraries_check(folder, &finding.problem))
        finding.state = FOLDER_INVALID;
    return finding;
}

static size_t inert_count(const struct folder *folder)
{
    return folder->parsed && folder->manifest.native ? folder->manifest.inert_keys.count : 0;
}

static json_t *finding_json(const struct folder *folder, const struct finding *finding)
{
    bool ok = finding->state == FOLDER_OK;
    json_t *inert = json_array();

    for (size_t i = 0; i < inert_count(folder); i++)
        json_array_append_new(inert, json_string(folder->manifest.inert_keys.items[i]));
    return json_pack(
        "{s:o, s:s, s:o, s:o, s:o, s:o}", "name", print_json_text(folder->name), "state",
        folder_state_name(finding->state), "folder", print_json_text(folder->path), "image",
        ok ? json_sprintf("%016" PRIx64, finding->identity.number) : json_null(), "no_effect",
        inert, "error", ok ? json_null() : json_string(finding->problem.text));
}

static void print_approval(const struct folder *folder, const struct finding *finding)
{
    print_text(stdout, folder->path, strlen(folder->path), "");
    printf(": ok: program %s, image %016" PRIx64 "\n", folder->name, finding->identity.number);
    for (size_t i = 0; i < inert_count(folder); i++)
        printf("  note: `%s` has no effect on this host\n", folder->manifest.inert_keys.items[i]);
}

static bool check_one(const char *path, json_t *list)
{
    struct folder folder;

    if (!folder_read(&folder, path)) {
        print_complaint(path, "out of memory");
        return false;
    }
    struct finding finding = judge(&folder);
    if (list)
        json_array_append_new(list, finding_json(&folder, &finding));
    if (finding.state != FOLDER_OK)
        print_complaint(finding.state == FOLDER_UNSUPPORTED ? "unsupported" : NULL,
                        finding.problem.text);
    else if (!list)
        print_approval(&folder, &finding);
    folder_free(&folder);
    return finding.state == FOLDER_OK;
}

int run_check(struct invocation *in)
{
    json_t *list = in->json ? json_array() : NULL;
    bool ok = true;

    for (int i = 0; i < in->operand_count; i++)
        ok &= check_one(in->operands[i], list);
    if (in->json)
        print_json(json_pack("{s:o}", "programs", list));
    return ok ? EXIT_DONE : EXIT_REFUSED;
}
