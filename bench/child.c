#include "bench/child.h"

#include "bench/run.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Empty while servers are not pinned. */
static cpu_set_t server_cpus;

static void pin(const cpu_set_t *cpus)
{
    run_check(sched_setaffinity(0, sizeof *cpus, cpus) == 0, "choose CPUs");
}

static size_t first_cpu(const cpu_set_t *cpus)
{
    size_t cpu = 0;

    while (cpu < CPU_SETSIZE - 1 && !CPU_ISSET(cpu, cpus))
        cpu++;
    return cpu;
}

bool child_place(enum placement placement)
{
    cpu_set_t allowed, caller;

    if (placement == PLACE_FREE)
        return true;
    run_check(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "list the CPUs");
    CPU_ZERO(&caller);
    CPU_SET(first_cpu(&allowed), &caller);
    if (placement == PLACE_APART)
        CPU_XOR(&server_cpus, &allowed, &caller);
    else
        server_cpus = caller;
    pin(&caller);
    return CPU_COUNT(&server_cpus) > 0;
}

pid_t child_fork(void)
{
    pid_t parent = getpid();
    sigset_t none;

    fflush(stdout);
    pid_t pid = fork();
    run_check(pid >= 0, "fork");
    if (pid > 0)
        return pid;

    /* Ctrl-C then reaches only the keeper. Workers have sessions too, so all are scheduled alike.
     */
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != parent)
        _exit(1);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (CPU_COUNT(&server_cpus) > 0)
        pin(&server_cpus);
    return 0;
}

pid_t child_exec(const char *const argv[], int in, int out)
{
    char path[PATH_MAX];
    pid_t pid = child_fork();

    if (pid > 0)
        return pid;
    run_path(path, "%s/" CHILD_LOG, run_folders.temp);
    int log = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (in < 0)
        in = open("/dev/null", O_RDONLY | O_CLOEXEC);
    run_check(log >= 0 && in >= 0 && dup2(in, STDIN_FILENO) >= 0 &&
                  dup2(out < 0 ? log : out, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0,
              "redirect a server's output");
    execvp(argv[0], (char *const *)argv);
    perror(argv[0]);
    _exit(127);
}

bool child_installed(const char *program)
{
    const char *rest = getenv("PATH");
    char path[PATH_MAX];

    while (rest != NULL && *rest != '\0') {
        size_t len = strcspn(rest, ":");

        if (access(run_path(path, "%.*s/%s", (int)len, rest, program), X_OK) == 0)
            return true;
        rest += len + (rest[len] == ':');
    }
    return false;
}

void child_need(const char *program, const char *package)
{
    if (!child_installed(program))
        run_fail("this row needs %s, which is not on the PATH (Debian: %s)", program, package);
}
