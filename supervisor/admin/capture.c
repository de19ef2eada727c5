#include "admin/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns 0, or an error number. */
static int start(const struct capture_plan *plan, int out, pid_t *pid)
{
    posix_spawn_file_actions_t actions;

    posix_spawn_file_actions_init(&actions);
    int code = posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
    if (code == 0 && plan->takes_errors)
        code = posix_spawn_file_actions_adddup2(&actions, out, STDERR_FILENO);
    if (code == 0 && plan->folder)
        code = posix_spawn_file_actions_addchdir_np(&actions, plan->folder);
    if (code == 0)
        code = posix_spawnp(pid, plan->argv[0], &actions, NULL, plan->argv, plan->envp);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

bool capture_run(const struct capture_plan *plan, struct buffer *said, int *status,
                 struct error *error)
{
    int ends[2];
    pid_t pid;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(error, "cannot make a pipe");
    int code = start(plan, ends[1], &pid);
    close(ends[1]);
    if (code != 0) {
        close(ends[0]);
        return error_set(error, "cannot run %s: %s", plan->argv[0], strerror(code));
    }
    bool ok = (buffer_read_all(said, ends[0]) && buffer_append(said, "", 1)) ||
              error_errno(error, "cannot read the output of %s", plan->argv[0]);
    close(ends[0]);
    *status = 0;
    waitpid(pid, status, 0);
    return ok;
}
