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

/* In libstdc++, if that is there: std::cout, std::clog, and std::ostream::flush. */
extern void *cxx_cout __asm__("_ZSt4cout") __attribute__((weak));
extern void *cxx_clog __asm__("_ZSt4clog") __attribute__((weak));
extern void *cxx_flush(void *stream) __asm__("_ZNSo5flushEv") __attribute__((weak));

void mesh_sdk_flush_output(void)
{
    void **const streams[] = {&cxx_cout, &cxx_clog};

    /* A stream that was never constructed is all zeros. */
    for (size_t i = 0; i < sizeof streams / sizeof *streams; i++)
        if (cxx_flush && streams[i] && *streams[i])
            cxx_flush(streams[i]);
    fflush(NULL);
}

/* What main set up is every fork's, so the first to exit must not take it down. */
static void leave_if_fork(int status, void *unused)
{
    (void)unused;
    if (getpid() == template)
        return;
    mesh_sdk_flush_output();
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
