#include "daemon/process/spawn.h"

#include "abi/clock.h"
#include "abi/forks.h"
#include "base/array.h"
#include "base/descriptors.h"
#include "sandbox/lacks.h"

#include <errno.h>
#include <fcntl.h>
#include <mesh/abi/native.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * The supervisor has threads, so the child calls nothing that might lock or allocate. It may share
 * our memory, so it writes to none but its own stack frames, and errno. A sandboxed one never
 * shares, and fork has left it a usable allocator.
 */

#define REPORT "meshvisor-cannot-spawn "

enum stage {
    STAGE_SESSION,
    STAGE_DESCRIPTORS,
    STAGE_FOLDER,
    STAGE_CGROUP,
    STAGE_LIMITS,
    STAGE_HOME,
    STAGE_EXEC,
    STAGE_CONFINED_EXEC,
    STAGES
};

__attribute__((noreturn)) static void give_up(int status_fd, enum stage stage)
{
    char line[] = REPORT "S EEE\n";
    char *numbers = line + sizeof REPORT - 1;

    numbers[0] = (char)('0' + stage);
    for (int i = 4, code = errno; i >= 2; i--, code /= 10)
        numbers[i] = (char)('0' + code % 10);
    _exit(write(status_fd, line, sizeof line - 1) > 0 ? 127 : 126);
}

/* The others have their default action, since spawn_set_up_signals. */
static const int ignored_signals[] = {SIGPIPE, SIGXFSZ};

static void restore_default(int number)
{
    /* Not sigaction(), which refuses the two signals that glibc keeps for itself. */
    const unsigned long kernel_default[4] = {0};

    syscall(SYS_rt_sigaction, number, kernel_default, NULL, NSIG / 8);
}

void spawn_set_up_signals(const sigset_t *blocked)
{
    sigprocmask(SIG_SETMASK, blocked, NULL);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;

        /* A handler ends at exec by itself, and may be a sanitizer's. */
        if (sigaction(number, NULL, &action) < 0 || action.sa_handler == SIG_IGN)
            restore_default(number);
    }
    for (size_t i = 0; i < ARRAY_LEN(ignored_signals); i++)
        signal(ignored_signals[i], SIG_IGN);
}

static void reset_signals(void)
{
    sigset_t none;

    for (size_t i = 0; i < ARRAY_LEN(ignored_signals); i++)
        restore_default(ignored_signals[i]);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static bool leave_our_group(const struct spawn_terminal *terminal)
{
    return (terminal && terminal->is_interactive ? setpgid(0, terminal->group) : setsid()) >= 0;
}

static void lend_terminal(int fds[SPAWN_FDS], const struct spawn_terminal *terminal)
{
    if (terminal->is_interactive)
        fds[SPAWN_COMMANDS_FD] = fds[STDIN_FILENO];
    for (int i = !terminal->is_interactive; i <= STDERR_FILENO; i++)
        fds[i] = terminal->streams[i];
}

static bool leave_supervisor(pid_t supervisor)
{
    /* As a subreaper it keeps its orphans, so any that reach the supervisor are a dead worker's. */
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return false;
    if (getppid() != supervisor) /* it died before we asked to die with it */
        _exit(127);
    return true;
}

static bool place_descriptors(int fds[SPAWN_FDS])
{
    /* First out of the way, so that placing one cannot overwrite another. */
    for (int i = 0; i < SPAWN_FDS; i++)
        if (fds[i] >= 0 && fds[i] < SPAWN_FDS && (fds[i] = fcntl(fds[i], F_DUPFD, SPAWN_FDS)) < 0)
            return false;
    for (int i = 0; i < SPAWN_FDS; i++)
        if (fds[i] < 0)
            close(i);
        else if (dup2(fds[i], i) < 0)
            return false;
    descriptors_close_from(SPAWN_FDS);
    return true;
}

static void enter_sandbox(const struct spawn_plan *plan)
{
    char home[PATH_MAX], line[sizeof FORK_HAS_FAILED + sizeof(struct error) + 1];
    const struct sandbox_own own = {home, NULL,
                                    plan->is_template ? SANDBOX_FOR_TEMPLATE : SANDBOX_FOR_CALLER};
    struct error error;

    if (!confinement_make_home(plan->confinement, plan->home))
        give_up(MESH_NATIVE_STATUS_FD, STAGE_HOME);
    if (!plan->confinement->has_sandbox)
        return;
    confinement_name_home(plan->confinement, plan->is_template ? 0 : plan->home, home);
    if (!sandbox_enter(&plan->confinement->sandbox, &own, SPAWN_REFEREE_FD, &error)) {
        int len = snprintf(line, sizeof line, FORK_HAS_FAILED "%s\n", error.text);

        _exit(write(MESH_NATIVE_STATUS_FD, line, (size_t)len) > 0 ? 127 : 126);
    }
    close(SPAWN_REFEREE_FD);
    if (lacks_find(plan->argv[0], plan->envp, home))
        dprintf(MESH_NATIVE_STATUS_FD, SPAWN_LACKS "%s\n", home);
}

static void execute(const struct spawn_plan *plan)
{
    /* A sibling that was forked while the image was being copied holds it open until its exec. */
    for (int tries = 0; tries < 1000; tries++) {
        execve(plan->argv[0], plan->argv, plan->envp);
        if (errno != ETXTBSY)
            return;
        clock_sleep(NS_PER_MS);
    }
}

__attribute__((noreturn, noinline)) static void be_the_child(const struct spawn_plan *plan,
                                                             pid_t supervisor)
{
    int fds[SPAWN_FDS];

    memcpy(fds, plan->fds, sizeof fds);
    if (plan->terminal)
        lend_terminal(fds, plan->terminal);
    if (!leave_our_group(plan->terminal) || !leave_supervisor(supervisor))
        give_up(plan->fds[MESH_NATIVE_STATUS_FD], STAGE_SESSION);
    if (!place_descriptors(fds))
        give_up(plan->fds[MESH_NATIVE_STATUS_FD], STAGE_DESCRIPTORS);
    setrlimit(RLIMIT_NOFILE, &plan->files_limit);
    reset_signals();
    if (chdir(plan->folder) < 0 && (errno != ENOENT || chdir(plan->spare_folder) < 0))
        give_up(MESH_NATIVE_STATUS_FD, STAGE_FOLDER);
    if (plan->cgroup[0] &&
        !(limits_make_group(plan->limits, plan->cgroup) && cgroup_enter(plan->cgroup)))
        give_up(MESH_NATIVE_STATUS_FD, STAGE_CGROUP);
    if (!limits_bind_self(plan->limits))
        give_up(MESH_NATIVE_STATUS_FD, STAGE_LIMITS);
    if (plan->confinement)
        enter_sandbox(plan);
    execute(plan);
    give_up(MESH_NATIVE_STATUS_FD,
            plan->confinement && errno == EACCES ? STAGE_CONFINED_EXEC : STAGE_EXEC);
}

pid_t spawn_child(const struct spawn_plan *plan)
{
    pid_t supervisor = getpid();
    pid_t pid;

    /* Not posix_spawn, which cannot make the child a subreaper or tie its life to ours. */
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    if (plan->is_at_hand && plan->limits->count == 0 &&
        !plan->confinement) /* or it may have to wait */
        pid = vfork();
    else
        pid = fork();

    if (pid == 0)
        be_the_child(plan, supervisor);
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    return pid;
}

/* The file was checked at the load, so these errors mean something less obvious than they say. */
static const char *exec_hint(int code)
{
    switch (code) {
    case ENOENT:
        return " (its interpreter or dynamic loader is missing)";
    case EACCES:
        return " (is the state folder mounted noexec, or its interpreter not executable?)";
    case ENOEXEC:
        return " (it is damaged, or built for another CPU)";
    default:
        return "";
    }
}

bool spawn_explain(const char *line, struct error *error)
{
    static const char *const stages[STAGES] = {
        [STAGE_SESSION] = "cannot give it a session",
        [STAGE_DESCRIPTORS] = "cannot give it its descriptors",
        [STAGE_FOLDER] = "cannot enter its folder",
        [STAGE_CGROUP] = "cannot put it in its cgroup",
        [STAGE_LIMITS] = "cannot set its limits",
        [STAGE_HOME] = "cannot make its temporary folder",
        [STAGE_EXEC] = "cannot execute it",
        [STAGE_CONFINED_EXEC] = "cannot execute it in its sandbox",
    };
    char *rest;

    if (strncmp(line, REPORT, sizeof REPORT - 1) != 0)
        return false;
    unsigned long stage = strtoul(line + sizeof REPORT - 1, &rest, 10);
    int code = (int)strtol(rest, NULL, 10);
    if (stage >= STAGES)
        return false;
    error_set(error, "%s: %s%s", stages[stage], strerror(code),
              stage == STAGE_EXEC ? exec_hint(code) : "");
    return true;
}
