#include "client-sdk/private.h"

#include "abi/passing.h"
#include "client-sdk/fork.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define DAEMON "meshvisord"

enum {
    MOST_WORDS = 10,
    END_MS = 10000, /* far more than it gives its workers to stop */
    EXPLAIN_MS = 2000,
};

struct daemon {
    pid_t pid;
    int tie; /* -1 if it does not run */
};

struct private_supervisor {
    LIST_ENTRY(private_supervisor) link;
    unsigned holders;
    char *folder; /* with no link in it; NULL if it is not shared */
    char *argv[MOST_WORDS];
    int files[PRIVATE_MAX_FILES];
    struct daemon daemon;
    bool is_stopped;
};

/* The fork lock guards the list and its members, so that no child has a tie that it is unaware of.
 */
static LIST_HEAD(, private_supervisor) all = LIST_HEAD_INITIALIZER(all);
static const char *preferred_daemon;

void mesh_private_prefer_daemon(const char *path)
{
    preferred_daemon = path;
}

static void in_child(void *unused)
{
    struct private_supervisor *each;

    (void)unused;
    LIST_FOREACH (each, &all, link)
        mesh_fork_close(&each->daemon.tie);
}

static void watch_forks(void)
{
    static struct fork_hook hook;

    mesh_fork_watch(&hook, in_child, NULL);
}

static void lock(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_forks);
    mesh_fork_lock();
}

/* Clear of the host's standard streams, which may be closed, and of where the daemon's go. */
static int copy_aside(int fd)
{
    return fcntl(fd, F_DUPFD_CLOEXEC, PRIVATE_TIE_FD + 1);
}

static void close_files(struct private_supervisor *supervisor)
{
    for (size_t i = 0; i < PRIVATE_MAX_FILES; i++)
        mesh_fork_close(&supervisor->files[i]);
}

static void free_supervisor(struct private_supervisor *supervisor)
{
    close_files(supervisor);
    for (size_t i = 0; i < MOST_WORDS; i++)
        free(supervisor->argv[i]);
    free(supervisor->folder);
    free(supervisor);
}

static struct private_supervisor *make(const char *const *arguments, const int *fds,
                                       size_t fd_count)
{
    struct private_supervisor *made = malloc(sizeof *made);

    if (!made)
        return NULL;
    *made = (struct private_supervisor){.holders = 1, .files = {-1, -1, -1}, .daemon.tie = -1};
    bool ok = (made->argv[0] = strdup(DAEMON)) && (made->argv[1] = strdup("--private"));
    for (size_t i = 0; ok && arguments[i] && i + 3 < MOST_WORDS; i++)
        ok = (made->argv[i + 2] = strdup(arguments[i])) != NULL;
    for (size_t i = 0; ok && i < fd_count && i < PRIVATE_MAX_FILES; i++)
        ok = (made->files[i] = copy_aside(fds[i])) >= 0;
    if (!ok) {
        free_supervisor(made);
        return NULL;
    }
    LIST_INSERT_HEAD(&all, made, link);
    return made;
}

struct private_supervisor *mesh_private_new(const char *const *arguments, const int *fds,
                                            size_t fd_count)
{
    lock();
    struct private_supervisor *made = make(arguments, fds, fd_count);
    mesh_fork_unlock();
    return made;
}

static struct private_supervisor *find(const char *real_folder)
{
    struct private_supervisor *each;

    LIST_FOREACH (each, &all, link)
        if (each->folder && strcmp(each->folder, real_folder) == 0)
            return each;
    return NULL;
}

/* Links stay in it, since a program may take its name from one. */
static bool make_absolute(const char *path, char out[2 * PATH_MAX])
{
    char here[PATH_MAX] = "";

    if (path[0] != '/' && !getcwd(here, sizeof here))
        return false;
    snprintf(out, (size_t)2 * PATH_MAX, "%s%s%s", here, here[0] ? "/" : "", path);
    return true;
}

struct private_supervisor *mesh_private_share(const char *folder)
{
    char absolute[2 * PATH_MAX];
    char *real = make_absolute(folder, absolute) ? realpath(absolute, NULL) : NULL;

    if (!real)
        return NULL;
    lock();
    struct private_supervisor *supervisor = find(real);
    if (supervisor) {
        supervisor->holders++;
    } else if ((supervisor = make((const char *[]){"--program", absolute, NULL}, NULL, 0))) {
        supervisor->folder = real;
        real = NULL;
    }
    mesh_fork_unlock();
    free(real);
    return supervisor;
}

struct private_supervisor *mesh_private_hold(struct private_supervisor *supervisor)
{
    lock();
    supervisor->holders++;
    mesh_fork_unlock();
    return supervisor;
}

static bool hangs_up_within(int tie, int ms)
{
    uint64_t deadline = clock_after_ms(ms);

    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = tie}, 1, clock_ms_until(deadline))) > 0;
}

/* The host may have reaped it, or may ignore SIGCHLD. Then waitpid fails, once it has gone. */
static void end(struct daemon daemon)
{
    if (daemon.tie < 0)
        return;
    if (!hangs_up_within(daemon.tie, 0))
        kill(daemon.pid, SIGCONT);
    shutdown(daemon.tie, SHUT_WR);
    if (!hangs_up_within(daemon.tie, END_MS))
        kill(daemon.pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(daemon.pid, NULL, 0));
    close(daemon.tie);
}

void mesh_private_stop(struct private_supervisor *supervisor)
{
    lock();
    struct daemon daemon = supervisor->daemon;
    supervisor->daemon.tie = -1;
    supervisor->is_stopped = true;
    close_files(supervisor);
    mesh_fork_unlock();
    end(daemon);
}

void mesh_private_release(struct private_supervisor *supervisor)
{
    if (!supervisor)
        return;
    lock();
    bool is_last = --supervisor->holders == 0;
    if (is_last)
        LIST_REMOVE(supervisor, link);
    mesh_fork_unlock();
    if (!is_last)
        return;
    end(supervisor->daemon);
    free_supervisor(supervisor);
}

/* A name without a slash is looked for on the PATH. */
static const char *choose_daemon(void)
{
    const char *chosen = secure_getenv("MESHVISOR_DAEMON");

    if (chosen && chosen[0])
        return chosen;
    if (preferred_daemon && access(preferred_daemon, X_OK) == 0)
        return preferred_daemon;
    return access(BINDIR "/" DAEMON, X_OK) == 0 ? BINDIR "/" DAEMON : DAEMON;
}

/* These two return an error number, or 0. */
static int plan_descriptors(posix_spawn_file_actions_t *actions, const int *files, int tie)
{
    int code = posix_spawn_file_actions_adddup2(actions, tie, PRIVATE_TIE_FD);

    for (int fd = 0; fd < PRIVATE_TIE_FD && code == 0; fd++) {
        int file = fd >= PRIVATE_FIRST_FILE_FD ? files[fd - PRIVATE_FIRST_FILE_FD] : -1;

        if (file >= 0)
            code = posix_spawn_file_actions_adddup2(actions, file, fd);
        else if (fd != STDERR_FILENO)
            code = posix_spawn_file_actions_addopen(actions, fd, "/dev/null", O_RDWR, 0);
    }
    return code;
}

static int spawn(struct private_supervisor *supervisor, int tie)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;

    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    int code = plan_descriptors(&actions, supervisor->files, tie);
    if (code == 0)
        code = posix_spawnp(&supervisor->daemon.pid, choose_daemon(), &actions, &attributes,
                            supervisor->argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

/* These two fail with errno. */
static bool open_pair(int type, int ends[2])
{
    int low[2];

    if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, low) < 0)
        return false;
    for (int i = 0; i < 2; i++) {
        ends[i] = copy_aside(low[i]);
        close(low[i]);
    }
    if (ends[0] >= 0 && ends[1] >= 0)
        return true;
    mesh_fork_close(&ends[0]);
    mesh_fork_close(&ends[1]);
    return false;
}

static bool make_it_run(struct private_supervisor *supervisor)
{
    int ends[2];

    if (supervisor->daemon.tie >= 0 && !hangs_up_within(supervisor->daemon.tie, 0))
        return true;
    end(supervisor->daemon);
    supervisor->daemon.tie = -1;
    if (!open_pair(SOCK_SEQPACKET, ends))
        return false;
    int code = spawn(supervisor, ends[1]);
    close(ends[1]);
    if (code == 0)
        supervisor->daemon.tie = ends[0];
    else
        close(ends[0]);
    errno = code;
    return code == 0;
}

static Meshpb__Status connect_link(struct private_supervisor *supervisor, struct link *link)
{
    int ends[2];

    if (supervisor->is_stopped) {
        snprintf(link->error, sizeof link->error, "its private supervisor has been stopped");
        return MESHPB__STATUS__DISCONNECTED;
    }
    if (!make_it_run(supervisor)) {
        snprintf(link->error, sizeof link->error,
                 "cannot start %.300s: %s; install it, or name it with MESHVISOR_DAEMON",
                 choose_daemon(), strerror(errno));
        return MESHPB__STATUS__FAILED;
    }
    if (open_pair(SOCK_STREAM, ends)) {
        link->fd = ends[0];
        bool is_passed = mesh_pass_descriptor(supervisor->daemon.tie, ends[1]);
        close(ends[1]);
        if (is_passed)
            return MESHPB__STATUS__OK;
    }
    snprintf(link->error, sizeof link->error, "cannot reach its private supervisor: %s",
             strerror(errno));
    return MESHPB__STATUS__DISCONNECTED;
}

Meshpb__Status mesh_private_connect(struct private_supervisor *supervisor, struct link *link)
{
    mesh_link_close(link);
    link->refusal = MESHPB__STATUS__OK;
    lock();
    Meshpb__Status status = connect_link(supervisor, link);
    snprintf(link->path, sizeof link->path, "pid %d", supervisor->daemon.pid);
    mesh_fork_unlock();
    link->broken = status != MESHPB__STATUS__OK;
    return status;
}

/* On a connection of its own. *message is the reply's or the link's, from malloc. */
static Meshpb__Status ask(struct private_supervisor *supervisor, Meshpb__Request *request,
                          uint64_t deadline, char **message)
{
    struct link link = LINK_CLOSED;
    Meshpb__Status status = mesh_private_connect(supervisor, &link);

    if (status == MESHPB__STATUS__OK)
        status = mesh_link_ask(&link, request, NULL, 0, deadline);
    *message = strdup(status == MESHPB__STATUS__OK ? link.reply->message : link.error);
    if (status == MESHPB__STATUS__OK)
        status = link.reply->status;
    mesh_link_close(&link);
    return status;
}

Meshpb__Status mesh_private_await(struct private_supervisor *supervisor, uint64_t deadline,
                                  char **why)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.command = MESHPB__COMMAND__START;
    return ask(supervisor, &request, deadline, why);
}

char *mesh_private_explain(struct private_supervisor *supervisor, uint64_t crash_id)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    char *message;

    request.command = MESHPB__COMMAND__EXPLAIN;
    request.cursor = crash_id;
    if (ask(supervisor, &request, clock_after_ms(EXPLAIN_MS), &message) == MESHPB__STATUS__OK)
        return message;
    free(message);
    return NULL;
}
