/* What the host hands a worker, checked and mapped. */
#include "abi/forks.h"
#include "abi/shelf.h"
#include "worker-sdk/sdk.h"

#include <errno.h>
#include <fcntl.h>
#include <mesh/abi/native.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

/* A log is a pipe, so stdio would hold back a worker's lines, and lose them in a crash. */
__attribute__((constructor)) static void print_whole_lines(void)
{
    if (getenv("MESH_NATIVE_ABI"))
        setvbuf(stdout, NULL, _IOLBF, 0);
}

__attribute__((noreturn)) static void no_host(const char *why)
{
    fprintf(stderr,
            "%s: this is a mesh worker, and no host started it: %s.\n"
            "Put its folder in a catalog of meshvisord, and use meshadm start.\n",
            program_invocation_short_name, why);
    exit(2);
}

static bool is_one(const char *variable)
{
    const char *value = getenv(variable);

    return value && strcmp(value, "1") == 0;
}

/* 0 unless it is open on a file. Touching a mapping past this would be SIGBUS. */
static uint64_t size_of(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;
}

/* So that programs which a task runs do not get it. */
static bool keep_private(int fd)
{
    return fcntl(fd, F_SETFD, FD_CLOEXEC) == 0;
}

static void *map(int fd, size_t bytes, const char *what)
{
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (base == MAP_FAILED)
        mesh_worker_panic("cannot map %s: %s", what, strerror(errno));
    keep_private(fd);
    return base;
}

/* The variable alone proves nothing: a plain host passes on its own environment. */
static bool extensions_offered(void)
{
    uint32_t start[2];

    return is_one("MESHVISOR_EXT") && size_of(TASK_FILE_FD) >= sizeof(struct task_file) &&
           pread(TASK_FILE_FD, start, sizeof start, 0) == sizeof start &&
           start[0] == TASK_FILE_MAGIC && start[1] == TASK_FILE_VERSION &&
           keep_private(TASK_FILE_WAKE_FD);
}

static int take_from_shelf(uint32_t name)
{
    int fd = mesh_shelf_get(TASK_FILE_SHELF_FD, name);

    if (fd < 0)
        mesh_worker_panic("cannot get the host's files through descriptor %d: %s",
                          TASK_FILE_SHELF_FD, strerror(errno));
    return fd;
}

static void map_shelved_files(struct host_files *files)
{
    int bells_fd = take_from_shelf(SHELF_BELL_FILE);

    keep_private(TASK_FILE_SHELF_FD);
    files->bells = map(bells_fd, sizeof *files->bells, "the bell file");
    close(bells_fd);
    files->admins_fd = take_from_shelf(ADMINS_SERIAL);
    files->admins = map(files->admins_fd, sizeof *files->admins, "the task pages");
    /* A worker's core dump has no business with the calls that wait there. */
    madvise(files->admins, sizeof *files->admins, MADV_DONTDUMP);
}

static void accept_extensions(void)
{
    map_shelved_files(&mesh_sdk.files);
    mesh_sdk.files.tasks = map(TASK_FILE_FD, sizeof(struct task_file), "the task file");
    mesh_sdk.files.limits = mesh_sdk.files.tasks->limits;
    if (mesh_sdk.files.limits.scratch_bytes == 0)
        return;
    if (size_of(TASK_FILE_SCRATCH_FD) != mesh_sdk.files.limits.scratch_bytes)
        mesh_worker_panic("descriptor 7, the scratch memory, was closed or replaced");
    mesh_sdk.scratch =
        map(TASK_FILE_SCRATCH_FD, mesh_sdk.files.limits.scratch_bytes, "scratch memory");
}

/* Otherwise a task, or a program that it runs, could read standard input and eat a command. */
static void move_commands(void)
{
    int moved = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, TASK_FILE_SHELF_FD + 1);
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

    mesh_sdk.commands = moved >= 0 ? moved : STDIN_FILENO;
    if (moved >= 0 && nothing >= 0)
        dup2(nothing, STDIN_FILENO);
    if (nothing > STDIN_FILENO)
        close(nothing);
}

void mesh_sdk_attach(void)
{
    if (!is_one("MESH_NATIVE_ABI"))
        no_host("MESH_NATIVE_ABI is not 1");
    if (!keep_private(MESH_NATIVE_STATUS_FD))
        no_host("descriptor 3 is not open");
    if (size_of(MESH_NATIVE_MAILBOX_FD) < MESH_MAILBOX_BYTES)
        no_host("descriptor 4 is not a mailbox of the right size");

    mesh_sdk.box.base = map(MESH_NATIVE_MAILBOX_FD, MESH_MAILBOX_BYTES, "the mailbox");
    if (mesh_mailbox_get(mesh_sdk.box, MESH_H_MAGIC) != MESH_MAGIC)
        no_host("the mailbox has the wrong magic number");
    if (mesh_mailbox_get(mesh_sdk.box, MESH_H_VERSION) != MESH_VERSION)
        no_host("the mailbox is not of version 2");
    if (extensions_offered())
        accept_extensions();
    mesh_sdk.debugged = is_one("MESHVISOR_DEBUGGER") && keep_private(DEBUGGER_COMMANDS_FD);
    if (mesh_sdk.debugged)
        mesh_sdk.commands = DEBUGGER_COMMANDS_FD;
    else
        move_commands();
}

bool mesh_sdk_is_template(void)
{
    return mesh_sdk.files.tasks && is_one(TEMPLATE_VARIABLE);
}

bool mesh_sdk_dies_with_host(void)
{
    int signal_at_death = 0;

    return prctl(PR_GET_PDEATHSIG, &signal_at_death) == 0 && signal_at_death == SIGKILL;
}
