/* What main left behind, but for memory: whether forks can have it, and how each gets its own. */
#include "abi/clock.h"
#include "abi/forks.h"
#include "worker-sdk/template.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <mesh/abi/native.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <sys/wait.h>

#define THREADS "main left threads running, which a fork would lack"

enum {
    MEMORY_DEVICES = 1, /* the major number of /dev/null, /dev/zero and /dev/urandom */
    TRIAL_SECONDS = 2,
    THREAD_END_MS = 200, /* a thread that has been joined is listed a little longer */
};

/* A descriptor that each fork gets anew. */
static struct open_file {
    int fd, flags; /* as for open() */
    off_t offset;
    bool is_output;
} * files;
static size_t file_count;

static DIR *list(const char *folder)
{
    DIR *listing = opendir(folder);

    if (!listing)
        mesh_sdk_refuse("it cannot read %s (%s)", folder, strerror(errno));
    return listing;
}

/* -1 after the last. */
static int next_number(DIR *listing)
{
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (entry->d_name[0] != '.')
            return (int)strtol(entry->d_name, NULL, 10);
    return -1;
}

static bool has_other_threads(void)
{
    DIR *listing = list("/proc/self/task");
    int count = 0;

    while (next_number(listing) >= 0)
        count++;
    closedir(listing);
    return count > 1;
}

static void leave_at_once(void)
{
    _exit(EXIT_SUCCESS);
}

static void on_trial_stuck(int number)
{
    static const char line[] = TEMPLATE_REFUSES THREADS "\n";

    (void)number;
    _exit(write(MESH_NATIVE_STATUS_FD, line, sizeof line - 1) < 0);
}

/* Some libraries end their threads before a fork. A handler may also wait for one for ever. */
static void try_a_fork(void)
{
    struct sigaction theirs;
    sigset_t alarm_only, mask;

    sigemptyset(&alarm_only);
    sigaddset(&alarm_only, SIGALRM);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_trial_stuck}, &theirs);
    pthread_sigmask(SIG_UNBLOCK, &alarm_only, &mask);
    alarm(TRIAL_SECONDS);
    pid_t pid = mesh_sdk_fork(leave_at_once);
    if (pid > 0)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    alarm(0);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    sigaction(SIGALRM, &theirs, NULL);
}

static void inspect_threads(void)
{
    if (!has_other_threads())
        return;
    try_a_fork();
    for (int waited = 0; has_other_threads(); waited++) {
        if (waited == THREAD_END_MS)
            mesh_sdk_refuse(THREADS);
        clock_sleep(NS_PER_MS);
    }
}

static void inspect_timer(void)
{
    struct itimerval timer;

    if (getitimer(ITIMER_REAL, &timer) == 0 && timerisset(&timer.it_value))
        mesh_sdk_refuse("main left an alarm set, which a fork would lack");
}

static void inspect_children(void)
{
    pid_t pid;

    while ((pid = waitpid(-1, NULL, WNOHANG)) > 0)
        continue;
    if (pid == 0)
        mesh_sdk_refuse("main left a child process, which forks would share");
}

static int reopen(const struct open_file *file)
{
    char path[32];

    snprintf(path, sizeof path, "/proc/self/fd/%d", file->fd);
    return open(path, (file->flags & ~O_NOFOLLOW) | O_CLOEXEC);
}

__attribute__((noreturn)) static void refuse_file(int fd, const char *what)
{
    char path[32], name[128] = "";

    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    mesh_sdk_refuse("main left %s (descriptor %d, %s)", what, fd,
                    readlink(path, name, sizeof name - 1) > 0 ? name : "with no name");
}

static void remember(struct open_file file)
{
    int trial = file.is_output ? -1 : reopen(&file);

    if (trial >= 0)
        close(trial);
    else if (!file.is_output)
        refuse_file(file.fd, "a file that cannot be opened again");
    if (!(files = reallocarray(files, file_count + 1, sizeof *files)))
        mesh_worker_panic("cannot allocate memory for its open files");
    files[file_count++] = file;
}

static void inspect_descriptor(int fd, const struct stat *output)
{
    int flags = fcntl(fd, F_GETFL), access = flags & O_ACCMODE;
    struct open_file file = {fd, flags | (fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0), 0,
                             false};
    struct stat status;

    if (fstat(fd, &status) < 0 || flags & O_PATH)
        return;
    if (S_ISFIFO(status.st_mode)) {
        file.is_output = status.st_dev == output->st_dev && status.st_ino == output->st_ino;
        if (!file.is_output)
            refuse_file(fd, "a pipe, which forks would share");
        remember(file);
    } else if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) {
        if (access != O_RDONLY && !(flags & O_APPEND))
            refuse_file(fd, "a file open for writing without O_APPEND");
        file.offset = lseek(fd, 0, SEEK_CUR);
        if (access != O_WRONLY)
            remember(file);
    } else if (S_ISSOCK(status.st_mode)) {
        refuse_file(fd, "a socket, which forks would share");
    } else if (!S_ISCHR(status.st_mode) || major(status.st_rdev) != MEMORY_DEVICES) {
        refuse_file(fd, "a device or the like, which forks would share");
    }
}

static bool is_the_hosts(int fd)
{
    return (fd >= MESH_NATIVE_STATUS_FD && fd <= TASK_FILE_WAKE_FD) || fd == TASK_FILE_SHELF_FD ||
           (fd == TASK_FILE_SCRATCH_FD && mesh_sdk.scratch) || fd == mesh_sdk.commands ||
           fd == mesh_sdk.files.admins_fd;
}

static void inspect_descriptors(void)
{
    struct stat output = {0};

    if (fstat(TEMPLATE_OUTPUT_FD, &output) == 0 && S_ISFIFO(output.st_mode))
        fcntl(TEMPLATE_OUTPUT_FD, F_SETFD, FD_CLOEXEC);

    DIR *listing = list("/proc/self/fd");
    for (int fd; (fd = next_number(listing)) >= 0;)
        if (fd != dirfd(listing) && !is_the_hosts(fd))
            inspect_descriptor(fd, &output);
    closedir(listing);
}

/* Threads come before the flush, which one of them could block. */
void mesh_sdk_inspect_leftovers(void)
{
    inspect_timer();
    inspect_threads();
    mesh_sdk_flush_output();
    inspect_descriptors();
    inspect_children();
}

static bool reopen_in_place(const struct open_file *file)
{
    int fd = reopen(file);
    bool ok = fd >= 0 && (file->offset <= 0 || lseek(fd, file->offset, SEEK_SET) >= 0) &&
              dup3(fd, file->fd, file->flags & O_CLOEXEC) >= 0;

    return ok && close(fd) == 0;
}

bool mesh_sdk_reopen_files(int output)
{
    for (const struct open_file *file = files; file < files + file_count; file++)
        if (file->is_output ? output >= 0 && dup3(output, file->fd, file->flags & O_CLOEXEC) < 0
                            : !reopen_in_place(file))
            return false;
    return true;
}
