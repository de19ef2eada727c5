/* Where our forks meet the handlers that the program has registered, for fork and for exit. */
#include "abi/forks.h"
#include "worker-sdk/template.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local void (*pending_step)(void) __attribute__((tls_model("initial-exec")));
static pid_t template;

static void take_first_step(void)
{
    void (*step)(void) = pending_step;

    pending_step = NULL;
    if (step)
        step();
}

/* A child runs its handlers in the order in which they were registered. */
__attribute__((constructor(101))) static void be_first(void)
{
    if (getenv(TEMPLATE_VARIABLE))
        pthread_atfork(NULL, NULL, take_first_step);
}

pid_t mesh_sdk_fork(void (*first_step)(void))
{
    pending_step = first_step;
    pid_t pid = fork();
    if (pid == 0)
        take_first_step();
    pending_step = NULL;
    return pid;
}

/* What main set up is every fork's, so the first to exit must not take it down. */
static void leave_if_fork(int status, void *unused)
{
    (void)unused;
    if (getpid() == template)
        return;
    fflush(NULL);
    _exit(status);
}

void mesh_sdk_keep_exit_handlers(void)
{
    template = getpid();
    if (on_exit(leave_if_fork, NULL) != 0)
        mesh_worker_panic("cannot register an exit handler");
}

void mesh_sdk_refuse(const char *format, ...)
{
    char line[256] = TEMPLATE_REFUSES;
    va_list args;

    va_start(args, format);
    vsnprintf(line + strlen(line), sizeof line - sizeof TEMPLATE_REFUSES, format, args);
    va_end(args);
    memcpy(line + strcspn(line, "\n"), "\n", 2); /* a file's name may have one */
    mesh_sdk_tell_host(line);
    exit(EXIT_SUCCESS);
}
