/*
 * The template's loop.
 *
 * A fork has to be the host's own child, so that it outlives us and is reaped like any worker. So a
 * go-between makes it and exits, and the host, a subreaper, inherits it. The go-between borrows our
 * memory, which is therefore copied only once. The program's prepare and parent handlers run in it.
 */
#include "worker-sdk/template.h"

#include "abi/clock.h"
#include "abi/confine.h"
#include "abi/forks.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <mesh/abi/native.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
    HOST_END_MS = 1000, /* from the closing of its descriptors to its end */
    MOST_SWEEPS = 50,
};

static pid_t host;
static sigset_t mains_mask;
static bool makes_keeper, is_sandboxed;
static int go_betweens_end; /* a pidfd */

static void close_files(const struct fork_request *request, enum fork_file up_to)
{
    for (unsigned i = 0; i < up_to; i++)
        if (request->fds[i] >= 0)
            close(request->fds[i]);
}

/* It waits first, or the end of the go-between would count as its parent's. */
static void become_the_hosts_child(void)
{
    setpgid(0, 0);
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){go_betweens_end, POLLIN, 0}, 1, -1));
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ||
        getppid() != host)
        _exit(EXIT_FAILURE);
    close(go_betweens_end);
    if (is_sandboxed && !(mesh_confine_to_group() && mesh_sdk_confine(!makes_keeper)))
        mesh_worker_panic("cannot confine a fork: %s", strerror(errno));
    pthread_sigmask(SIG_SETMASK, &mains_mask, NULL);
    mesh_sdk_watch_process();
}

/* Returns what went wrong, with errno, or NULL. */
static const char *take_files(const struct fork_request *request)
{
    const int *fds = request->fds;

    if (dup3(fds[FORK_STATUS], MESH_NATIVE_STATUS_FD, O_CLOEXEC) < 0 ||
        dup3(fds[FORK_COMMANDS], mesh_sdk.commands, O_CLOEXEC) < 0 ||
        dup3(fds[FORK_SHELF], TASK_FILE_SHELF_FD, O_CLOEXEC) < 0)
        return "cannot give it its descriptors";
    if (!mesh_sdk_reopen_files(fds[FORK_OUTPUT]))
        return "cannot open main's files again";
    if (fds[FORK_CGROUP] >= 0 && write(fds[FORK_CGROUP], "0", 1) < 0)
        return "cannot put it in its cgroup";
    if ((go_betweens_end = (int)syscall(SYS_pidfd_open, getpid(), 0)) < 0)
        return "cannot open a pidfd";
    mesh_sdk_take_rules(fds[FORK_RULES]);
    close_files(request, FORK_RULES);
    return NULL;
}

/* A keeper runs no task itself, so the program's handlers are for its children alone. */
static pid_t fork_as_asked(const struct fork_request *request)
{
    makes_keeper = request->is_keeper;
    /* Not by the task file, which a worker may have been writing to when we read it. */
    is_sandboxed = request->fds[FORK_RULES] >= 0;
    if (!makes_keeper)
        return mesh_sdk_fork(become_the_hosts_child);

    pid_t pid = _Fork();
    if (pid == 0) {
        become_the_hosts_child();
        mesh_sdk_become_keeper();
    }
    return pid;
}

/* It returns only in the fork. */
__attribute__((noinline)) static void go_between(const struct fork_request *request,
                                                 volatile bool *has_finished)
{
    const char *problem = take_files(request);
    pid_t pid = problem ? -1 : fork_as_asked(request);

    if (pid == 0)
        return;
    if (pid > 0)
        dprintf(MESH_NATIVE_STATUS_FD, FORK_HAS_PID "%d\n", pid);
    else
        dprintf(problem ? request->fds[FORK_STATUS] : MESH_NATIVE_STATUS_FD,
                FORK_HAS_FAILED "%s: %s\n", problem ? problem : "cannot fork", strerror(errno));
    *has_finished = true;
    _exit(EXIT_SUCCESS);
}

/* Not in the fork, where the program's allocator may still be locked. */
static bool set_node(int node)
{
    char number[16];

    snprintf(number, sizeof number, "%d", node);
    return (node < 0 ? unsetenv("MESHVISOR_NODE") : setenv("MESHVISOR_NODE", number, 1)) == 0;
}

/* Not setenv, which would keep every value for ever. */
static bool set_home(const char *folder)
{
    static char home[sizeof "HOME=" + PATH_MAX], temporary[sizeof "TMPDIR=" + PATH_MAX];

    snprintf(home, sizeof home, "HOME=%s", folder);
    snprintf(temporary, sizeof temporary, "TMPDIR=%s", folder);
    /* An unconfined command has only the second. */
    return (!mesh_sdk.files.limits.sandbox || putenv(home) == 0) && putenv(temporary) == 0;
}

/* True in the fork. */
__attribute__((noinline)) static bool make_fork(const struct fork_request *request)
{
    volatile bool has_finished = false;

    if (!set_node(request->node) || (request->home[0] && !set_home(request->home)))
        mesh_worker_panic("cannot prepare a fork: %s", strerror(errno));
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    pid_t pid = vfork();
    if (pid == 0) {
        go_between(request, &has_finished);
        return true;
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    if (pid < 0)
        dprintf(request->fds[FORK_STATUS], FORK_HAS_FAILED "cannot fork: %s\n", strerror(errno));
    else if (has_finished)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    else /* it may hold any lock of ours, so not even a panic is safe */
        raise(SIGKILL);
    close_files(request, FORK_FILES);
    return false;
}

/* Forks stay in our session, and so does what they start. The pids' sum tells one set from another.
 */
static uint64_t kill_session(void)
{
    DIR *listing = opendir("/proc");
    uint64_t sum = 0;

    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

        if (pid > 0 && pid != getpid() && getsid(pid) == getpid() && kill(pid, SIGKILL) == 0)
            sum += (uint64_t)pid;
    }
    if (listing)
        closedir(listing);
    return sum;
}

/* A host that has died cannot end what its workers started, so we do. */
__attribute__((noreturn)) static void outlive_the_host(void)
{
    uint64_t killed = 0, before = 1;

    for (int waited = 0; getppid() == host && waited < HOST_END_MS; waited++)
        clock_sleep(NS_PER_MS);
    /* One may have forked meanwhile. The dead stay listed until somebody reaps them. */
    for (int sweeps = 0; getppid() != host && sweeps < MOST_SWEEPS && killed != before; sweeps++) {
        before = killed;
        killed = kill_session();
    }
    _exit(EXIT_FAILURE);
}

/* The host may have given a fork up, and closed its pipes, by the time that we write to them. */
static void block_broken_pipes(void)
{
    sigset_t pipe_only;

    sigemptyset(&pipe_only);
    sigaddset(&pipe_only, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_only, &mains_mask);
}

static void get_ready(void)
{
    host = getppid();
    unsetenv(TEMPLATE_VARIABLE);
    if (!mesh_sdk_dies_with_host())
        mesh_sdk_refuse("it is started by a script that does not exec it, or it changed its user");
    mesh_sdk_inspect_leftovers();
    mesh_sdk_prepare_memory();
    mesh_sdk_keep_exit_handlers();
    mesh_sdk_watch_process();
    block_broken_pipes();
    /* The signal is for a template that is paused when the host dies. */
    if (prctl(PR_SET_CHILD_SUBREAPER, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGCONT) < 0)
        mesh_worker_panic("cannot become a template: %s", strerror(errno));
    mesh_sdk_tell_host("ready 1 ext=1 " TEMPLATE_ACCEPTS "\n");
}

void mesh_sdk_be_template(void)
{
    struct fork_request request;
    enum fork_news news;

    get_ready();
    while ((news = mesh_fork_await(mesh_sdk.commands, &request)) == FORK_ASKED)
        if (make_fork(&request))
            return;
    if (news == FORK_GARBLED)
        mesh_worker_panic("cannot receive a fork's descriptors: too many files are open");
    if (news == FORK_HUNG_UP)
        outlive_the_host();
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* an exit handler may hang */
    exit(EXIT_SUCCESS);
}
