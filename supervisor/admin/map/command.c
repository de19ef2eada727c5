#include "admin/map/command.h"

#include "command/locate.h"
#include "manifest/manifest.h"
#include "sandbox/sandbox.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void choose_name(const char *command, char name[MESH_NAME_BYTES])
{
    snprintf(name, MESH_NAME_MAX + 1, "%s", basename(command));
    if (!manifest_name_valid(name))
        snprintf(name, MESH_NAME_BYTES, "command");
}

/* A JSON list of strings is a TOML one. */
static bool write_list(FILE *out, const char *key, char *const *words, size_t count,
                       struct error *error)
{
    json_t *list = json_array();
    bool ok = true;

    for (size_t i = 0; ok && i < count; i++)
        ok = json_array_append_new(list, json_string(words[i])) == 0 ||
             error_set(error, "\"%s\" is not UTF-8, as a command's words and paths must be",
                       words[i]);
    fprintf(out, "%s = ", key);
    json_dumpf(list, out, 0);
    fputc('\n', out);
    json_decref(list);
    return ok;
}

/* From malloc. */
static char *write_manifest(const struct invocation *in, const char *name, struct error *error)
{
    const struct map_options *options = &in->map;
    char *text = NULL;
    size_t len;
    FILE *out = open_memstream(&text, &len);

    error_set(error, "out of memory");
    if (!out)
        return NULL;
    fprintf(out, "name = \"%s\"\nbackends = [\"native\"]\ncrash_data = false\n", name);
    fprintf(out, "sandbox = %s\nnetwork = %s\n", in->unconfined ? "false" : "true",
            options->network ? "true" : "false");
    if (options->jobs > 0)
        fprintf(out, "nodes = %u\n", options->jobs);
    bool ok = write_list(out, "command", in->operands, (size_t)in->operand_count, error) &&
              write_list(out, "read_paths", options->reads, options->read_count, error);
    if (fclose(out) == 0 && ok)
        return text;
    free(text);
    return NULL;
}

/* What a child that has entered the sandbox finds there. */
struct finding {
    bool can_start;
    int code;
    struct error error;
};

__attribute__((noreturn)) static void look_from_inside(const struct sandbox *sandbox,
                                                       const char *command, struct finding *finding)
{
    const struct sandbox_own own = {SANDBOX_NO_HOME, NULL, SANDBOX_FOR_CALLER};
    char path[PATH_MAX];
    int referee[2];

    unsetenv("LD_LIBRARY_PATH"); /* the command will not have it */
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, referee) == 0 &&
        sandbox_enter(sandbox, &own, referee[0], &finding->error)) {
        finding->can_start = command_locate(command, "--read", path, &finding->error);
        finding->code = errno;
    }
    _exit(EXIT_SUCCESS);
}

static bool try_inside(const struct sandbox *sandbox, const char *command, struct error *error)
{
    struct finding *finding =
        mmap(NULL, sizeof *finding, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (finding == MAP_FAILED)
        return error_errno(error, "cannot try the sandbox");
    error_set(&finding->error, "cannot start a process to try the sandbox");
    pid_t child = fork();
    if (child == 0)
        look_from_inside(sandbox, command, finding);
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));

    const struct finding found = *finding;
    munmap(finding, sizeof *finding);
    *error = found.error;
    errno = found.code;
    return found.can_start;
}

static bool try_sandbox(struct manifest *manifest, const char *folder, struct error *error)
{
    struct sandbox sandbox;
    struct error why;

    manifest->hides_folder = true;
    if (!sandbox_is_possible(&why)) {
        errno = ENOSYS;
        return error_set(error, "%s; if you trust the inputs, add --no-sandbox", why.text);
    }
    if (!sandbox_open(&sandbox, manifest, &(struct grant_places){.folder = folder}, error))
        return false;
    bool ok = try_inside(&sandbox, manifest->command.items[0], error);
    int code = errno;
    sandbox_close(&sandbox);
    errno = code;
    return ok;
}

static bool can_start(const char *text, const char *folder, struct error *error)
{
    struct manifest manifest;
    char path[PATH_MAX];

    if (!manifest_parse(&manifest, text, strlen(text), "the command line", "", error))
        return false;
    bool ok = manifest.sandbox ? try_sandbox(&manifest, folder, error)
                               : command_locate(manifest.command.items[0], "--read", path, error);
    int code = errno;
    manifest_free(&manifest);
    errno = code;
    return ok;
}

struct private_supervisor *map_command_supervise(const struct invocation *in,
                                                 char name[MESH_NAME_BYTES], struct error *error)
{
    struct private_supervisor *supervisor = NULL;
    char folder[PATH_MAX];

    choose_name(in->operands[0], name);
    if (!getcwd(folder, sizeof folder))
        snprintf(folder, sizeof folder, "/");
    errno = 0;
    char *text = write_manifest(in, name, error);
    if (text && can_start(text, folder, error) &&
        !(supervisor = mesh_private_new(
              (const char *[]){"--program", folder, "--manifest", text, NULL}, NULL, 0)))
        error_errno(error, "cannot start a supervisor");
    free(text);
    return supervisor;
}
