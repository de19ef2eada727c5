#include "admin/python.h"

#include "manifest/manifest.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SCRIPT "import meshvisor._manifest as it; it.describe_interpreter()"

enum {
    LONGEST_INTERPRETER = 250 /* the kernel reads no more of a #! line */
};

static bool ask(char *program, struct buffer *said, struct error *error)
{
    char *const argv[] = {program, "-P", "-c", SCRIPT, NULL};
    posix_spawn_file_actions_t actions;
    int ends[2], status = 0;
    pid_t pid;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(error, "cannot make a pipe");
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    int code = posix_spawnp(&pid, program, &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    bool ok = code == 0 && buffer_read_all(said, ends[0]) && buffer_append(said, "", 1);
    close(ends[0]);
    if (code != 0)
        return error_set(error, "cannot run %s: %s", program, strerror(code));
    waitpid(pid, &status, 0);
    return (ok && status == 0 && strchr(said->data, '\n')) ||
           error_set(error,
                     "%s cannot import meshvisor; install that with pip, or name another Python "
                     "with MESHVISOR_PYTHON",
                     program);
}

bool python_describe(struct python *python, struct error *error)
{
    char *chosen = getenv("MESHVISOR_PYTHON");

    *python = (struct python){.said.limit = MANIFEST_MAX_BYTES / 2};
    if (!ask(chosen && chosen[0] ? chosen : "python3", &python->said, error))
        return false;
    char *end = strchr(python->said.data, '\n');
    *end = '\0';
    python->path = python->said.data;
    python->keys = end + 1;
    return (!strpbrk(python->path, " \t") && strlen(python->path) <= LONGEST_INTERPRETER) ||
           error_set(error, "a #! line cannot name %s: its path has a space, or is too long",
                     python->path);
}
