#include "command/child.h"

#include "abi/clock.h"
#include "base/array.h"
#include "base/descriptors.h"
#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define GRACE_NS NS_PER_S

enum {
    PIECE_BYTES = 64 * 1024,
    LOGGED_BYTES = 64 * 1024, /* of a run's standard error. The log's pace must not hold it up */
    LOOK_MS = 20,             /* between looks at whether a silent command is still wanted */
};

/* We ignore no signal. But unless it is told to reset all, posix_spawn asks about each first. */
static int spawn_with(pid_t *pid, const char *path, char *const *argv,
                      const posix_spawn_file_actions_t *actions)
{
    posix_spawnattr_t attributes;
    sigset_t all;
    int code = posix_spawnattr_init(&attributes);

    if (code != 0)
        return code;
    sigfillset(&all);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    code = posix_spawn(pid, path, actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    return code;
}

/* Returns an errno. Our other descriptors would give the command every call's pages. */
static int spawn(pid_t *pid, const char *path, char *const *argv, const int streams[3])
{
    posix_spawn_file_actions_t actions;
    int code = posix_spawn_file_actions_init(&actions);

    if (code != 0)
        return code;
    for (int fd = 0; code == 0 && fd <= STDERR_FILENO; fd++)
        code = posix_spawn_file_actions_adddup2(&actions, streams[fd], fd);
    if (code == 0)
        code = posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    if (code == 0)
        code = spawn_with(pid, path, argv, &actions);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

static void reap(struct child *child)
{
    TEMP_FAILURE_RETRY(waitpid(child->pid, &child->wait_status, 0));
    child->pid = 0;
}

static void close_all(struct child *child)
{
    descriptors_close(&child->ending);
    descriptors_close(&child->output);
    descriptors_close(&child->errors);
}

static void abort_run(struct child *child)
{
    int code = errno;

    if (child->pid > 0 && kill(child->pid, SIGKILL) == 0)
        reap(child);
    close_all(child);
    errno = code;
}

/* Only our end never blocks. */
static bool open_pipe(int *ours, int *theirs)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    *ours = ends[0];
    *theirs = ends[1];
    return fcntl(*ours, F_SETFL, O_NONBLOCK) == 0;
}

bool child_start(struct child *child, const char *path, char *const *argv, int input)
{
    int streams[] = {input, -1, -1};

    *child = (struct child){.ending = -1, .output = -1, .errors = -1};
    bool ok = open_pipe(&child->output, &streams[STDOUT_FILENO]) &&
              open_pipe(&child->errors, &streams[STDERR_FILENO]) &&
              (errno = spawn(&child->pid, path, argv, streams)) == 0 &&
              (child->ending = (int)syscall(SYS_pidfd_open, child->pid, 0)) >= 0;
    int code = errno;

    descriptors_close(&streams[STDOUT_FILENO]);
    descriptors_close(&streams[STDERR_FILENO]);
    if (!ok)
        abort_run(child);
    errno = code;
    return ok;
}

static char on_one_line(char byte)
{
    return (char)(byte == '\0' || byte == '\n' || byte == '\r' ? ' ' : byte);
}

static void note_errors(struct child *child, const char *bytes, size_t len)
{
    size_t had = MIN(child->errors_len, CHILD_LAST_WORDS_BYTES);
    size_t fresh = MIN(len, CHILD_LAST_WORDS_BYTES),
           kept = MIN(had, CHILD_LAST_WORDS_BYTES - fresh);

    if (child->errors_len < LOGGED_BYTES)
        files_write_all(STDERR_FILENO, bytes, MIN(len, LOGGED_BYTES - child->errors_len));
    child->errors_len += len;
    memmove(child->last_words, child->last_words + had - kept, kept);
    for (size_t i = 0; i < fresh; i++)
        child->last_words[kept + i] = on_one_line(bytes[len - fresh + i]);
    child->last_words[kept + fresh] = '\0';
}

/* Reads once from one of its pipes. Returns how much, or -1 if the piece was refused. */
static ssize_t pass_on(struct child *child, int *fd, size_t most, const mesh_worker_ctx *ctx)
{
    char bytes[PIECE_BYTES];
    ssize_t len = read(*fd, bytes, MIN(most, sizeof bytes));

    if (len == 0)
        descriptors_close(fd);
    if (len <= 0)
        return 0;
    if (fd == &child->errors)
        note_errors(child, bytes, (size_t)len);
    else if (!mesh_ctx_emit(ctx, bytes, (size_t)len))
        return -1;
    return len;
}

/* No more than is there now, since a process that it left behind may write without end. */
static bool drain(struct child *child, int *fd, const mesh_worker_ctx *ctx)
{
    ssize_t len = 1;
    int left = 0;

    if (*fd >= 0)
        ioctl(*fd, FIONREAD, &left);
    for (; left > 0 && len > 0; left -= (int)len)
        len = pass_on(child, fd, (size_t)left, ctx);
    return len >= 0;
}

/* Waits a moment at most, and returns as pass_on does for its output. */
static ssize_t look(struct child *child, const mesh_worker_ctx *ctx)
{
    struct pollfd watched[] = {
        {child->ending, POLLIN, 0}, {child->output, POLLIN, 0}, {child->errors, POLLIN, 0}};

    poll(watched, ARRAY_LEN(watched), LOOK_MS);
    if (watched[0].revents) {
        reap(child);
        descriptors_close(&child->ending);
    }
    if (watched[2].revents)
        pass_on(child, &child->errors, SIZE_MAX, ctx);
    if (mesh_ctx_cancelled(ctx))
        return -1;
    return watched[1].revents ? pass_on(child, &child->output, SIZE_MAX, ctx) : 0;
}

/* As after `exec > >(sort)`. One that holds the pipe and writes nothing is taken for a daemon. */
static bool await_stragglers(struct child *child, const mesh_worker_ctx *ctx)
{
    bool has_written = false;
    ssize_t len = 0;

    for (uint64_t until = clock_now() + GRACE_NS;
         child->output >= 0 && len >= 0 && clock_now() < until; has_written |= len > 0)
        len = look(child, ctx);
    /* A slow reader may have used up the time, when all that is left is in the pipe. */
    struct pollfd output = {child->output, POLLIN, 0};
    poll(&output, 1, 0);
    if (output.revents & POLLHUP)
        return len >= 0 && drain(child, &child->output, ctx);
    child->is_cut_short = child->output >= 0 && (has_written || output.revents);
    return len >= 0;
}

bool child_follow(struct child *child, const mesh_worker_ctx *ctx)
{
    while (child->ending >= 0) {
        if (look(child, ctx) < 0) {
            abort_run(child);
            return false;
        }
    }
    bool ok = drain(child, &child->output, ctx) && await_stragglers(child, ctx);
    drain(child, &child->errors, ctx);
    close_all(child);
    return ok;
}
