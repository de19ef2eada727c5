/* Panics, faults, fatal signals and hangs. Each tells the host which call it was, and where. */
#include "abi/clock.h"
#include "abi/stack_lines.h"
#include "worker-sdk/sdk.h"
#include "worker-sdk/stack.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* initial-exec, since any other model may allocate, and a signal handler reads this. */
static _Thread_local const mesh_worker_ctx *this_node __attribute__((tls_model("initial-exec")));
static pid_t this_process; /* 0 under a plain host */
static pthread_t first_nodes_thread;

/* A child that a task forked has the same mapping and pipes, but its end is not ours. */
static bool is_the_worker(void)
{
    return getpid() == this_process;
}

static void blame(uint32_t node)
{
    OR_ORDERED(&mesh_sdk.words->blamed[node / 64], UINT64_C(1) << node % 64);
}

static void blame_this_node(void)
{
    if (this_node)
        blame(this_node->node);
}

static void on_exit_called(void)
{
    if (!this_node || !is_the_worker())
        return;
    blame_this_node();
    mesh_sdk_tell_stack_from(__builtin_return_address(0));
}

/* It runs in a signal handler, and so cannot use snprintf. */
void mesh_sdk_tell_overrun(uint64_t response_bytes)
{
    char line[] = STACK_OVERRUN "0000000000000000\n";

    if (!mesh_sdk.words || LOAD_ACQUIRE(&mesh_sdk.words->fault) || !is_the_worker())
        return;
    for (char *digit = line + sizeof line - 3; response_bytes != 0; response_bytes >>= 4)
        *digit-- = "0123456789abcdef"[response_bytes & 15];
    mesh_sdk_tell_host(line);
}

/* A page that faults follows a response's room, which is rounded up to 64 KiB. */
static void look_for_overrun(const void *address)
{
    const struct task *task = this_node ? this_node->task : NULL;
    uintptr_t off = task && task->response ? (uintptr_t)address - (uintptr_t)task->response : 0;

    if (off > 0 && off - task->response_max < (uintptr_t)128 * 1024)
        mesh_sdk_tell_overrun(off + 1);
}

static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
    /* One from kill() lands on any thread, and so says whose it is only where there is one node. */
    bool is_aimed =
        info->si_code == SI_TKILL || (info->si_code == SI_USER && mesh_sdk.run.node_count == 1);

    if (is_the_worker() && (info->si_code > 0 || (is_aimed && info->si_pid == this_process))) {
        blame_this_node();
        if (number == SIGSEGV && info->si_code == SEGV_ACCERR)
            look_for_overrun(info->si_addr);
        mesh_sdk_tell_interrupted_stack(info, context);
    }
    /* SA_RESETHAND has restored the default, and this is delivered as we return. */
    raise(number);
}

/* The node that the host is about to kill us for, plus 1; or 0. */
static uint32_t hung_node(void)
{
    const struct process_words *words = mesh_sdk.words;

    return words && LOAD_ACQUIRE(&words->halt) ? LOAD_ACQUIRE(&words->stack_wanted) : 0;
}

/* Not for ever, since a wild store may have written the host's words. */
void mesh_sdk_await_kill(void)
{
    for (int i = 0; i < 100 && hung_node() != 0; i++)
        clock_sleep(10 * NS_PER_MS);
}

static pthread_t thread_of(uint32_t node)
{
    return node == mesh_sdk.run.first_node ? first_nodes_thread : mesh_sdk.nodes[node].thread;
}

/* It lands on any thread, which passes it on to the one that is meant. */
static void on_stack_wanted(int number, siginfo_t *info, void *context)
{
    uint32_t node = hung_node() - 1;
    int saved_errno = errno;

    if (node - mesh_sdk.run.first_node >= mesh_sdk.run.node_count || !is_the_worker())
        return;
    if (pthread_equal(thread_of(node), pthread_self()))
        mesh_sdk_tell_interrupted_stack(info, context);
    else
        pthread_kill(thread_of(node), number);
    /* Or its task would go on, from a system call that we have cut short. */
    mesh_sdk_await_kill();
    errno = saved_errno;
}

/* A handler of the program's, or of its runtime's, may not be for a crash at all. */
static void handle_if_default(int number, void (*handler)(int, siginfo_t *, void *), unsigned flags)
{
    const struct sigaction ours = {.sa_sigaction = handler,
                                   .sa_flags = (int)(SA_SIGINFO | SA_ONSTACK | flags)};
    struct sigaction theirs;

    if (sigaction(number, NULL, &theirs) == 0 && theirs.sa_handler == SIG_DFL)
        sigaction(number, &ours, NULL);
}

void mesh_sdk_watch_process(void)
{
    static const int fatal[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};
    bool is_fork = this_process != 0;

    this_process = getpid();
    first_nodes_thread = pthread_self();
    if (is_fork) /* which has inherited the rest */
        return;
    for (size_t i = 0; i < sizeof fatal / sizeof fatal[0]; i++)
        handle_if_default(fatal[i], on_fatal_signal, SA_RESETHAND);
    handle_if_default(STACK_SIGNAL, on_stack_wanted, SA_RESTART);
    atexit(on_exit_called);
}

void mesh_sdk_unwatch_process(void)
{
    this_process = -1;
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

    if (is_the_worker()) {
        blame_this_node();
        mesh_sdk_tell_stack_from(__builtin_return_address(0));
    }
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

    /* The blame and the stack go first, since the host may kill us as soon as it sees the fault. */
    node %= TASK_FILE_NODES;
    blame(node);
    if (!LOAD_ACQUIRE(&mesh_sdk.words->fault) && is_the_worker())
        mesh_sdk_tell_stack_from(__builtin_return_address(0));
    STORE_RELEASE(&mesh_sdk.nodes[node].own_task.faulted, true);
    /* Now, since a task whose loads give 0 may never return. */
    if (!CAS_ORDERED(&mesh_sdk.words->fault, &none, word))
        return;
    mesh_sdk_wake_host();
    if (mesh_sdk.debugged) /* which would see nothing wrong otherwise */
        raise(SIGTRAP);
}
