#include "worker-sdk/guard.h"

#include "abi/atomics.h"

#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

enum {
    PATIENCE_SECONDS = 1
};

enum state {
    UNUSED,
    RUNNING,
    FINISHED
};

static const int caught[] = {SIGSEGV, SIGBUS, SIGABRT, SIGALRM};
#define CAUGHT_COUNT (sizeof caught / sizeof caught[0])

/* What the guard takes over, and gives back. */
struct borrowed {
    struct sigaction actions[CAUGHT_COUNT];
    unsigned alarm_seconds;
};

static uint32_t state;
static pthread_t runner;
static sigjmp_buf *escape;

static void wait_for_runner(void)
{
    for (int ms = 0; ms < 2000 * PATIENCE_SECONDS && LOAD_ACQUIRE(&state) == RUNNING; ms++)
        poll(NULL, 0, 1);
}

static void on_trouble(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (pthread_equal(pthread_self(), runner))
        siglongjmp(*escape, 1);
    if (number == SIGALRM) {
        pthread_kill(runner, number);
        return;
    }
    /* Another thread's own crash, for the usual handler. A fault comes again by itself. */
    wait_for_runner();
    if (info->si_code <= 0)
        raise(number);
}

static void borrow_signals(struct borrowed *borrowed)
{
    const struct sigaction ours = {.sa_sigaction = on_trouble,
                                   .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    sigset_t others;

    sigfillset(&others);
    for (size_t i = 0; i < CAUGHT_COUNT; i++) {
        sigaction(caught[i], &ours, &borrowed->actions[i]);
        sigdelset(&others, caught[i]);
    }
    borrowed->alarm_seconds = alarm(PATIENCE_SECONDS);
    pthread_sigmask(SIG_SETMASK, &others, NULL);
}

static void return_signals(const struct borrowed *borrowed)
{
    alarm(borrowed->alarm_seconds);
    for (size_t i = 0; i < CAUGHT_COUNT; i++)
        sigaction(caught[i], &borrowed->actions[i], NULL);
}

/* Signals are blocked before and after, when there is nowhere to escape to. */
static void run_steps(guarded_step *const *steps, void *argument, const sigset_t *all)
{
    guarded_step *const *volatile next = steps;
    struct borrowed borrowed = {0};
    sigjmp_buf here;

    escape = &here;
    if (sigsetjmp(here, 0) == 0)
        borrow_signals(&borrowed);
    while (*next)
        (*next++)(argument);
    pthread_sigmask(SIG_SETMASK, all, NULL);
    return_signals(&borrowed);
    escape = NULL;
}

void mesh_sdk_run_guarded(guarded_step *const *steps, void *argument)
{
    uint32_t unused = UNUSED;
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (CAS_ORDERED(&state, &unused, RUNNING)) {
        runner = pthread_self();
        run_steps(steps, argument, &all);
        STORE_RELEASE(&state, FINISHED);
    }
    wait_for_runner();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
