/* sandbox: runs a command under a program's rules, with no supervisor. */
#include "sandbox/sandbox.h"

#include "abi/passing.h"
#include "admin/admin.h"
#include "admin/print.h"
#include "base/array.h"
#include "base/descriptors.h"
#include "base/files.h"
#include "manifest/executable.h"
#include "manifest/folder.h"
#include "sandbox/lacks.h"
#include "sandbox/signals.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* As a shell has them. */
enum {
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
};

struct trial {
    char *const *command;
    char folder[PATH_MAX], home[PATH_MAX];
    const char *target; /* that holds its executable, if it has one */
    const struct manifest *manifest;
    struct sandbox sandbox;
    sigset_t mask; /* as we found it */
};

static bool set_library_path(const struct trial *trial)
{
    char target[PATH_MAX], executable[PATH_MAX], *variable;

    return !trial->target || !trial->target[0] ||
           (files_join(target, trial->folder, trial->target, NULL) &&
            files_join(executable, target, trial->manifest->name, NULL) &&
            (variable = executable_library_path(executable, trial->manifest)) &&
            putenv(variable) == 0);
}

static bool set_environment(const struct trial *trial)
{
    char **inherited = environ;
    bool ok = true;

    environ = NULL;
    for (; ok && inherited && *inherited; inherited++)
        ok = !sandbox_inherits(*inherited) || putenv(*inherited) == 0;
    for (size_t i = 0; ok && i < trial->manifest->env.count; i++)
        ok = putenv(trial->manifest->env.items[i]) == 0;
    return ok && set_library_path(trial) && setenv("HOME", trial->home, 1) == 0 &&
           setenv("TMPDIR", trial->home, 1) == 0;
}

__attribute__((noreturn)) static void give_up(const char *message, int code)
{
    print_complaint(NULL, message);
    _exit(code);
}

__attribute__((noreturn)) static void be_the_command(const struct trial *trial, int referee)
{
    const struct sandbox_own own = {trial->home, NULL, SANDBOX_FOR_CALLER};
    char lacking[PATH_MAX];
    struct error error;

    sigprocmask(SIG_SETMASK, &trial->mask, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (chdir(trial->folder) < 0 || !set_environment(trial)) {
        error_errno(&error, "cannot start in %s", trial->folder);
        give_up(error.text, EXIT_REFUSED);
    }
    if (!sandbox_enter(&trial->sandbox, &own, referee, &error))
        give_up(error.text, EXIT_REFUSED);
    descriptors_close_from(STDERR_FILENO + 1);
    if (lacks_find(trial->command[0], environ, lacking)) {
        error_set(&error, LACKS_ADVICE, lacking);
        print_complaint(trial->command[0], error.text);
    }
    execvp(trial->command[0], trial->command);
    error_errno(&error, "cannot execute %s", trial->command[0]);
    give_up(error.text, errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE);
}

/* Referees its signals, and passes on those that ask us to end. Returns its wait status. */
static int await_command(pid_t child, int signals, int listener)
{
    struct pollfd watched[] = {{signals, POLLIN, 0}, {listener, POLLIN, 0}};
    struct signalfd_siginfo signal;
    int status = 0;

    while (waitpid(child, &status, WNOHANG) == 0) {
        poll(watched, ARRAY_LEN(watched), -1);
        if (watched[1].revents && !signals_referee(listener))
            watched[1].fd = -1;
        /* What comes from the terminal has reached it already. */
        if (read(signals, &signal, sizeof signal) == sizeof signal && signal.ssi_code == SI_USER)
            kill(child, (int)signal.ssi_signo);
    }
    return status;
}

static int catch_signals(sigset_t *before)
{
    static const int numbers[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    sigset_t caught;

    sigemptyset(&caught);
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        sigaddset(&caught, numbers[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &caught, before);
    return signalfd(-1, &caught, SFD_NONBLOCK | SFD_CLOEXEC);
}

/* Returns its exit code, or -1. */
static int run_command(struct trial *trial, struct error *error)
{
    int signals = catch_signals(&trial->mask), ends[2];
    pid_t child = signals >= 0 && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0
                      ? fork()
                      : -1;

    if (child < 0) {
        error_errno(error, "cannot start a process");
        return -1;
    }
    if (child == 0)
        be_the_command(trial, ends[1]);
    close(ends[1]);
    int listener;
    mesh_take_descriptor(ends[0], &listener);
    int status = await_command(child, signals, listener);
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNAL_BASE + WTERMSIG(status);
}

static int run_in_a_home(struct trial *trial, struct error *error)
{
    const char *parent = getenv("TMPDIR");
    int code = -1;

    if (!files_join(trial->home, parent && parent[0] == '/' ? parent : "/tmp", "meshadm-XXXXXX",
                    error))
        return code;
    if (mkdtemp(trial->home) || error_errno(error, "cannot create %s", trial->home)) {
        code = run_command(trial, error);
        files_remove_tree(trial->home);
    }
    return code;
}

int run_sandbox(struct invocation *in)
{
    struct trial trial = {.command = in->operands + 1};
    struct error error = {"out of memory"};
    struct folder folder;
    int code = -1;

    if (in->json || in->timeout_ms >= 0)
        return admin_usage(in,
                           "sandbox has neither --json nor --timeout; put -- before the command");
    if (!realpath(in->operands[0], trial.folder))
        error_errno(&error, "cannot find %s", in->operands[0]);
    else if (folder_read(&folder, trial.folder)) {
        /* It needs no executable: finding what one would lack may come before building it. */
        trial.manifest = &folder.manifest;
        trial.target = folder.target;
        if (!folder.parsed || !folder.manifest.native) {
            error_set(&error, "%s", folder.problem);
        } else if (sandbox_open(&trial.sandbox, trial.manifest,
                                &(struct grant_places){.folder = trial.folder}, &error)) {
            code = run_in_a_home(&trial, &error);
            sandbox_close(&trial.sandbox);
        }
        folder_free(&folder);
    }
    return code >= 0 ? code : admin_fail(in, MESH_CALL_FAILED, error.text);
}
