/*
 * Preloaded into meshvisord by test_processes.py. It kills the supervisor at the worst step of a
 * spawn: the child exists, but has not yet asked to die with its parent.
 */
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((constructor)) static void spare_the_workers(void)
{
    unsetenv("LD_PRELOAD");
}

/* The supervisor's own calls all have one argument after the option. */
int prctl(int option, ...)
{
    va_list args;

    va_start(args, option);
    unsigned long argument = va_arg(args, unsigned long);
    va_end(args);

    if (option == PR_SET_PDEATHSIG) {
        pid_t supervisor = getppid();

        kill(supervisor, SIGKILL);
        while (getppid() == supervisor)
            usleep(1000);
    }
    return (int)syscall(SYS_prctl, option, argument, 0, 0, 0);
}
