#include "admin/private.h"

#include "base/descriptors.h"
#include "base/files.h"
#include "proto/link.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define DAEMON "meshvisord"

enum {
    FOLDER_SIZE = 96, /* so that a socket in it has a short enough path */
    FIRST_FD = 3,
    TIE_FD = FIRST_FD + PRIVATE_MAX_FDS, /* in the keeper */
    RETRY_MS = 2,
    OWN_ARGUMENTS = 10, /* of the daemon, before the plan's */
};

/* The keeper's one message. */
struct outcome {
    char socket[sizeof((struct private_supervisor){0}.socket)]; /* empty after a failure */
    struct error error;
};

static bool make_folder(char folder[FOLDER_SIZE], struct error *error)
{
    static const char name[] = "/meshadm-XXXXXX";
    const char *parent = getenv("TMPDIR");

    if (!parent || parent[0] != '/' || strlen(parent) + sizeof name > FOLDER_SIZE ||
        access(parent, W_OK | X_OK) < 0)
        parent = "/tmp";
    snprintf(folder, FOLDER_SIZE, "%s%s", parent, name);
    return mkdtemp(folder) || error_errno(error, "cannot create a folder in %s", parent);
}

/* A link, so that the program runs in its own folder and its neighbours stay out. */
static bool make_catalog(const struct private_plan *plan, const char *folder, struct error *error)
{
    char catalog[PATH_MAX], link[PATH_MAX];

    if (!plan->program)
        return true;
    return files_join(catalog, folder, "catalog", error) &&
           files_make_folder(catalog, 0700, error) &&
           files_join(link, catalog, plan->name, error) &&
           (symlink(plan->program, link) == 0 || error_errno(error, "cannot create %s", link));
}

/* The keeper holds nothing else of ours, or a connection that we close would stay open. */
static bool arrange_descriptors(const struct private_plan *plan, int tie)
{
    int nothing = open("/dev/null", O_RDWR), fds[TIE_FD + 1];

    for (int i = 0; i <= TIE_FD; i++) {
        bool is_passed = i >= FIRST_FD && i < FIRST_FD + plan->fd_count;
        int fd = i == TIE_FD ? tie : is_passed ? plan->fds[i - FIRST_FD] : nothing;

        /* First out of the way, so that placing one cannot overwrite another. */
        if ((fds[i] = fcntl(fd, F_DUPFD, TIE_FD + 1)) < 0)
            return false;
    }
    for (int i = 0; i <= TIE_FD; i++)
        if (dup2(fds[i], i) < 0)
            return false;
    descriptors_close_from(TIE_FD + 1);
    return true;
}

/* The one that was built or installed with us, if it is there. */
static void execute_daemon(char *const *argv)
{
    char path[PATH_MAX + sizeof DAEMON] = "";
    char *slash = readlink("/proc/self/exe", path, PATH_MAX - 1) > 0 ? strrchr(path, '/') : NULL;

    if (slash) {
        memcpy(slash + 1, DAEMON, sizeof DAEMON);
        execv(path, argv);
    }
    execvp(DAEMON, argv);
}

__attribute__((noreturn)) static void be_the_daemon(const struct private_plan *plan,
                                                    const char *folder, const char *socket,
                                                    int complaints)
{
    char state[FOLDER_SIZE + 16], catalog[FOLDER_SIZE + 16];
    const char *argv[OWN_ARGUMENTS + PRIVATE_MAX_FLAGS + 1] = {
        DAEMON,     "--catalog", catalog,      "--state",  state,
        "--socket", socket,      "--no-watch", "--cgroup", "none"};

    snprintf(state, sizeof state, "%s/state", folder);
    snprintf(catalog, sizeof catalog, "%s/catalog", folder);
    memcpy(argv + OWN_ARGUMENTS, plan->flags, sizeof plan->flags);
    dup2(complaints, STDERR_FILENO);
    descriptors_close_from(FIRST_FD + plan->fd_count);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    unsetenv("NOTIFY_SOCKET"); /* it must not speak for a service that runs us */
    execute_daemon((char *const *)argv);
    dprintf(STDERR_FILENO, "cannot execute " DAEMON ": %s", strerror(errno));
    _exit(127);
}

static bool is_listening(const char *socket)
{
    struct link link = LINK_CLOSED;
    bool open = mesh_link_open(&link, socket, CLOCK_NEVER) == MESHPB__STATUS__OK;

    mesh_link_close(&link);
    return open;
}

/* Whether meshadm has hung up, or the daemon has ended. Neither is reaped here. */
static bool is_over(int child_signals, pid_t daemon, int timeout_ms)
{
    struct pollfd watched[] = {{TIE_FD, POLLIN, 0}, {child_signals, POLLIN, 0}};
    struct signalfd_siginfo signal;
    siginfo_t ended = {0};

    poll(watched, 2, timeout_ms);
    while (read(child_signals, &signal, sizeof signal) > 0)
        continue;
    waitid(P_PID, (id_t)daemon, &ended, WEXITED | WNOHANG | WNOWAIT);
    return watched[0].revents != 0 || ended.si_pid != 0;
}

static void explain_end(int complaints, struct error *error)
{
    char text[512];
    ssize_t len = pread(complaints, text, sizeof text, 0);

    len = len > 0 ? len - (text[len - 1] == '\n') : 0;
    error_set(error, "cannot start a private supervisor: %.*s", (int)len, text);
}

static void tell(const struct outcome *outcome)
{
    send(TIE_FD, outcome, sizeof *outcome, MSG_NOSIGNAL);
}

/* Returns false if the daemon never listened. Either way it has ended. */
static bool keep_daemon(const struct private_plan *plan, const char *folder, struct error *error)
{
    struct outcome outcome = {0};
    sigset_t child;
    bool listening = false;

    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    snprintf(outcome.socket, sizeof outcome.socket, "%s/stderr", folder);
    int complaints = open(outcome.socket, O_RDWR | O_CREAT, 0600);
    int child_signals = signalfd(-1, &child, SFD_NONBLOCK);
    snprintf(outcome.socket, sizeof outcome.socket, "%s/control", folder);
    pid_t daemon = complaints >= 0 && child_signals >= 0 ? fork() : -1;
    if (daemon < 0)
        return error_errno(error, "cannot start a private supervisor");
    if (daemon == 0)
        be_the_daemon(plan, folder, outcome.socket, complaints);

    while (!is_over(child_signals, daemon, listening ? -1 : RETRY_MS))
        if (!listening && (listening = is_listening(outcome.socket)))
            tell(&outcome);
    kill(daemon, SIGCONT);
    kill(daemon, SIGTERM);
    waitpid(daemon, NULL, 0);
    explain_end(complaints, error);
    return listening;
}

__attribute__((noreturn)) static void be_the_keeper(const struct private_plan *plan, int tie)
{
    struct outcome failure = {0};
    char folder[FOLDER_SIZE];
    bool told = false;
    sigset_t all;

    /* A signal that is meant for every meshadm must leave this one to clean up. */
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    signal(SIGCHLD, SIG_DFL);
    setpgid(0, 0);
    prctl(PR_SET_NAME, "meshvisor-keep");
    if (!arrange_descriptors(plan, tie))
        _exit(EXIT_FAILURE);
    if (make_folder(folder, &failure.error)) {
        told =
            make_catalog(plan, folder, &failure.error) && keep_daemon(plan, folder, &failure.error);
        files_remove_tree(folder);
    }
    if (!told)
        tell(&failure);
    _exit(EXIT_SUCCESS);
}

bool private_start(struct private_supervisor *supervisor, const struct private_plan *plan,
                   struct error *error)
{
    struct outcome outcome = {.error = {"cannot start a private supervisor: its keeper has ended"}};
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(error, "cannot start a private supervisor");
    *supervisor = (struct private_supervisor){.keeper = fork(), .tie = ends[0]};
    if (supervisor->keeper == 0)
        be_the_keeper(plan, ends[1]);
    if (supervisor->keeper < 0)
        error_errno(&outcome.error, "cannot start a private supervisor");
    close(ends[1]);

    while (recv(supervisor->tie, &outcome, sizeof outcome, 0) < 0 && errno == EINTR)
        continue;
    memcpy(supervisor->socket, outcome.socket, sizeof supervisor->socket);
    if (outcome.socket[0])
        return true;
    private_stop(supervisor);
    *error = outcome.error;
    return false;
}

void private_stop(struct private_supervisor *supervisor)
{
    close(supervisor->tie);
    while (supervisor->keeper > 0 && waitpid(supervisor->keeper, NULL, 0) < 0 && errno == EINTR)
        continue;
}
