/* Panics, faults and fatal signals. Each tells the host which call crashed, among those running. */
#include "worker-sdk/sdk.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* initial-exec, since any other model may allocate, and a signal handler reads this. */
static _Thread_local const mesh_worker_ctx *this_node __attribute__((tls_model("initial-exec")));
static pid_t this_process;

static void blame(uint32_t node)
{
    OR_ORDERED(&mesh_sdk.words->blamed[node / 64], UINT64_C(1) << node % 64);
}

static void blame_this_node(void)
{
    /* A child that a task forked has the same mapping, but its end is not ours. */
    if (this_node && getpid() == this_process)
        blame(this_node->node);
}

static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
    (void)context;
    /* One that another process sent lands on any thread, and says nothing about its task. */
    if (info->si_code > 0 || (info->si_code == SI_TKILL && info->si_pid == getpid()))
        blame_this_node();
    /* SA_RESETHAND has restored the default, and this is delivered as we return. */
    raise(number);
}

void mesh_sdk_watch_process(void)
{
    static const int fatal[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};
    const struct sigaction ours = {.sa_sigaction = on_fatal_signal,
                                   .sa_flags = (int)(SA_SIGINFO | SA_ONSTACK | SA_RESETHAND)};

    this_process = getpid();
    for (size_t i = 0; i < sizeof fatal / sizeof fatal[0]; i++) {
        struct sigaction theirs;

        /* A handler of the program's, or of its runtime's, may not be for a crash at all. */
        if (sigaction(fatal[i], NULL, &theirs) == 0 && theirs.sa_handler == SIG_DFL)
            sigaction(fatal[i], &ours, NULL);
    }
    atexit(blame_this_node);
}

static _Thread_local stack_t earlier_stack __attribute__((tls_model("initial-exec")));

/* The handler needs a stack of its own to report a stack overflow. */
void mesh_sdk_watch_node(const mesh_worker_ctx *ctx, void *stack, size_t stack_bytes)
{
    this_node = ctx;
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = stack_bytes}, &earlier_stack);
}

void mesh_sdk_unwatch_node(void)
{
    this_node = NULL;
    sigaltstack(&earlier_stack, NULL);
}

void mesh_worker_panic(const char *format, ...)
{
    va_list args;

    blame_this_node();
    va_start(args, format);
    fflush(stdout);
    flockfile(stderr);
    vfprintf(stderr, format, args);
    if (format[0] == '\0' || format[strlen(format) - 1] != '\n')
        fputc('\n', stderr);
    fflush(stderr);
    va_end(args);
    if (mesh_sdk.debugged) /* while there is still a stack to look at */
        raise(SIGTRAP);
    /* Not exit(): its handlers would tear the process down under the other nodes' tasks. */
    _exit(101);
}

void mesh_sdk_fault(uint32_t node, uint32_t code, uint32_t detail)
{
    uint32_t word = code | detail << 8;
    uint32_t none = 0;

    if (!mesh_sdk.ring.control.base)
        mesh_worker_panic("a view was used before any task ran");
    mesh_mailbox_cas(mesh_sdk.ring.control, MESH_P_FAULT, 0, word);
    if (!mesh_sdk.words)
        return;

    /* The blame goes first, since the host may kill us as soon as it sees the fault. */
    node %= TASK_FILE_NODES;
    blame(node);
    STORE_RELEASE(&mesh_sdk.nodes[node].own_task.faulted, true);
    /* Now, since a task whose loads give 0 may never return. */
    if (!CAS_ORDERED(&mesh_sdk.words->fault, &none, word))
        return;
    mesh_sdk_wake_host();
    if (mesh_sdk.debugged) /* which would see nothing wrong otherwise */
        raise(SIGTRAP);
}
