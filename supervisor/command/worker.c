#include "command/worker.h"

#include "base/descriptors.h"
#include "base/files.h"
#include "command/child.h"
#include "command/locate.h"
#include "worker-sdk/sdk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
    EXIT_CANNOT_START = 127
};

static struct {
    char **argv;
    char path[PATH_MAX];
    bool names_input;
    char input[PATH_MAX]; /* what each "{}" has become */
} command;

/* Every process has its own, which is removed with it. */
static const char *temporary_folder(void)
{
    const char *folder = getenv("TMPDIR");

    return folder ? folder : "";
}

static bool fill(int fd, mesh_view request)
{
    return fd >= 0 && files_write_all(fd, mesh_view_ptr(request), request.len) == request.len;
}

/* Returns the standard input, or -1 with errno. A file can be left unread, and a pipe cannot. */
static int prepare_input(mesh_view request)
{
    int fd = -1;

    /* Not /dev/fd, since many tools refuse a link. */
    if (!command.names_input)
        fd = memfd_create("input", MFD_CLOEXEC);
    else if (files_join(command.input, temporary_folder(), "input", NULL))
        fd = open(command.input, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    bool ok = fill(fd, request) && lseek(fd, 0, SEEK_SET) == 0;
    if (ok && !command.names_input)
        return fd;
    int code = errno;
    descriptors_close(&fd);
    errno = code;
    return ok ? open("/dev/null", O_RDONLY | O_CLOEXEC) : -1;
}

/* Orphans come to us. */
static bool has_left_a_process(void)
{
    pid_t ended;

    while ((ended = waitpid(-1, NULL, WNOHANG | __WALL)) > 0)
        continue;
    return ended == 0;
}

static bool has_left_a_file(void)
{
    DIR *folder = opendir(temporary_folder());
    int names = 0;

    if (!folder)
        return errno != ENOTDIR; /* it may have none */
    while (names <= 2 && readdir(folder))
        names++;
    closedir(folder);
    return names > 2;
}

/* To the supervisor this is a crash like any other, with a report that can be replayed. */
__attribute__((noreturn)) static void die_of(int number)
{
    sigset_t none;

    signal(number, SIG_DFL);
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    raise(number);
    _exit(EXIT_FAILURE);
}

static uint32_t judge(const mesh_worker_ctx *ctx, struct child *child)
{
    char *words = child->last_words;
    size_t len = strlen(words);

    if (WIFSIGNALED(child->wait_status))
        die_of(WTERMSIG(child->wait_status));
    if (WEXITSTATUS(child->wait_status) == 0) {
        if (child->is_cut_short)
            mesh_ctx_fail(ctx,
                          "%.64s exited, and a process that it left was still writing its output",
                          basename(command.path));
        mesh_ctx_respond(ctx, 0);
        return 0;
    }
    while (len > 0 && words[len - 1] == ' ')
        words[--len] = '\0';
    /* The cut may have gone through a character. */
    while (child->errors_len > CHILD_LAST_WORDS_BYTES && (*words & 0xc0) == 0x80)
        words++;
    mesh_ctx_fail(ctx, "%.64s exited with status %d%s%s%s", basename(command.path),
                  WEXITSTATUS(child->wait_status), len > 0 ? ": " : "",
                  child->errors_len > CHILD_LAST_WORDS_BYTES ? "..." : "", words);
    return (uint32_t)WEXITSTATUS(child->wait_status);
}

static uint32_t run_command(const mesh_worker_ctx *ctx)
{
    int input = prepare_input(mesh_ctx_request(ctx));
    struct child child;

    if (input < 0) {
        mesh_ctx_fail(ctx, "cannot store the input for the command: %s", strerror(errno));
        return MESH_R_NONE;
    }
    bool has_started = child_start(&child, command.path, command.argv, input);
    if (!has_started)
        mesh_ctx_fail(ctx, "cannot execute %s: %s", command.path, strerror(errno));
    close(input);
    return has_started && child_follow(&child, ctx) ? judge(ctx, &child) : MESH_R_NONE;
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    (void)arg, (void)user;
    if (op != MESH_OP_REQ)
        return MESH_R_BAD_OP;

    uint32_t result = run_command(ctx);
    if (command.names_input)
        unlink(command.input);
    /* Either could reach the next call's input. In this order, since a process can make a file. */
    mesh_sdk.is_spoilt = has_left_a_process() || has_left_a_file();
    return result;
}

/* The command shares our sandbox, and could otherwise reopen our files through /proc. */
static void hide_from_commands(void)
{
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        mesh_worker_panic("cannot hide from its command: %s", strerror(errno));
}

void command_serve(char **words)
{
    struct error error = {"there is no command"};

    if (!words[0] || !command_locate(words[0], "read_paths", command.path, &error)) {
        fprintf(stderr, "%s\n", error.text);
        exit(EXIT_CANNOT_START);
    }
    command.argv = words;
    for (char **word = words + 1; *word; word++) {
        if (strcmp(*word, "{}") == 0) {
            *word = command.input;
            command.names_input = true;
        }
    }
    mesh_sdk.interpreter.begin_process = hide_from_commands;
    mesh_worker_run(&(mesh_worker_program){.task = task});
}
