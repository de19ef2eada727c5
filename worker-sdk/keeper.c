/*
 * A keeper, and the children that run its tasks.
 *
 * Each child has a fresh mapping that it shares with the keeper: a handoff, the request, and room
 * for the response. If a child dies on its task the keeper dies the same way, so that to the host
 * it is a crash like any other.
 */
#include "abi/clock.h"
#include "abi/stack_lines.h"
#include "worker-sdk/template.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define LOOK_NS (5 * NS_PER_MS) /* between looks at whether a call is still wanted */
#define EXIT_NS NS_PER_S        /* for a child's exit handlers */

enum stage {
    STAGE_WAITING,
    STAGE_OFFERED,
    STAGE_TAKEN,
    STAGE_DONE,
    STAGE_DISMISSED,
};

struct handoff {
    uint32_t stage;    /* the child sleeps on this */
    uint32_t bell;     /* and the keeper on this, which the child's end also rings */
    uint32_t unwanted; /* for mesh_ctx_cancelled */
    uint32_t op, arg, result;
    struct task task;
    char message[TASK_MESSAGE_BYTES];
    _Alignas(CACHE_LINE) uint8_t request[];
};

static struct keeper {
    pid_t pid;
    mesh_worker_program program;
    struct sigaction on_child; /* as the program had these two */
    sigset_t mask;
    size_t response_off, guard_off, bytes;

    pid_t child; /* 0 once it is reaped */
    int wait_status;
    struct handoff *handoff; /* NULL if there is no child, dead or alive */
} keeper;

static void ring(int unused)
{
    struct handoff *handoff = LOAD_RELAXED(&keeper.handoff);

    (void)unused;
    if (handoff)
        ADD_ORDERED(&handoff->bell, 1);
}

static void set_stage(enum stage stage)
{
    STORE_ORDERED(&keeper.handoff->stage, stage);
    futex_wake(&keeper.handoff->stage, FUTEX_BITSET_MATCH_ANY);
}

static void leave_the_keeper(void)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != keeper.pid)
        _exit(127);
    sigaction(SIGCHLD, &keeper.on_child, NULL);
    pthread_sigmask(SIG_SETMASK, &keeper.mask, NULL);
    mesh_sdk_watch_process();
    if (!mesh_sdk_reopen_files(-1))
        mesh_worker_panic("cannot open main's files again: %s", strerror(errno));
}

static void run_offered_task(struct handoff *handoff)
{
    mesh_worker_ctx *ctx = &mesh_sdk.nodes[mesh_sdk.run.first_node];

    ctx->own_task = handoff->task;
    STORE_ORDERED(&handoff->stage, STAGE_TAKEN);
    if (handoff->op == MESH_OP_INIT)
        keeper.program.init(ctx, keeper.program.user);
    else
        handoff->result = keeper.program.task(ctx, handoff->op, handoff->arg, keeper.program.user);
    handoff->task = ctx->own_task;
    STORE_ORDERED(&handoff->stage, STAGE_DONE);
    ring(0);
    futex_wake(&handoff->bell, FUTEX_BITSET_MATCH_ANY);
}

__attribute__((noreturn)) static void be_the_child(struct handoff *handoff)
{
    while (LOAD_ORDERED(&handoff->stage) == STAGE_WAITING)
        futex_wait(&handoff->stage, STAGE_WAITING, FUTEX_BITSET_MATCH_ANY, NULL);
    if (LOAD_ORDERED(&handoff->stage) == STAGE_OFFERED)
        run_offered_task(handoff);
    mesh_sdk_unwatch_node();
    exit(EXIT_SUCCESS);
}

static void make_child(void)
{
    char *base = mmap(NULL, keeper.bytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (base == MAP_FAILED ||
        mprotect(base + keeper.guard_off, keeper.bytes - keeper.guard_off, PROT_NONE) < 0)
        mesh_worker_panic("cannot map memory for a call: %s", strerror(errno));
    STORE_ORDERED(&keeper.handoff, (void *)base);
    if ((keeper.child = mesh_sdk_fork(leave_the_keeper)) < 0)
        mesh_worker_panic("cannot fork: %s", strerror(errno));
    if (keeper.child == 0)
        be_the_child(keeper.handoff);
}

static bool child_has_ended(void)
{
    if (keeper.child != 0 && waitpid(keeper.child, &keeper.wait_status, WNOHANG) != 0)
        keeper.child = 0;
    return keeper.child == 0;
}

static bool child_is_done(void)
{
    return LOAD_ORDERED(&keeper.handoff->stage) == STAGE_DONE || child_has_ended();
}

/* Whether it came true within that time. */
static bool await(bool (*condition)(void), uint64_t ns)
{
    struct timespec until = clock_timespec(clock_now() + ns);

    for (;;) {
        uint32_t rings = LOAD_ORDERED(&keeper.handoff->bell);

        if (condition())
            return true;
        if (futex_wait(&keeper.handoff->bell, rings, FUTEX_BITSET_MATCH_ANY, &until) < 0 &&
            errno == ETIMEDOUT)
            return false;
    }
}

void mesh_sdk_keeper_rest(void)
{
    struct rusage used;

    if (!keeper.handoff)
        return;
    if (mesh_sdk_keeper_has_child())
        set_stage(STAGE_DISMISSED);
    while (!await(child_has_ended, EXIT_NS))
        kill(keeper.child, SIGKILL);
    munmap(SWAP_ORDERED(&keeper.handoff, NULL), keeper.bytes);
    if (getrusage(RUSAGE_CHILDREN, &used) == 0)
        STORE_RELAXED(&mesh_sdk.words->children_cpu_us,
                      (uint64_t)((used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1000000 +
                                 used.ru_utime.tv_usec + used.ru_stime.tv_usec));
}

bool mesh_sdk_keeper_renew(void)
{
    siginfo_t info;

    mesh_sdk_keeper_rest();
    if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0)
        return false;
    make_child();
    return true;
}

static void offer(const struct task *task, uint32_t op, uint32_t arg)
{
    struct handoff *handoff = keeper.handoff;

    handoff->op = op;
    handoff->arg = arg;
    handoff->task = *task;
    handoff->task.message = handoff->message;
    handoff->task.unwanted = &handoff->unwanted;
    if (task->request) {
        handoff->task.request = memcpy(handoff->request, task->request, task->request_len);
        handoff->task.response = (uint8_t *)handoff + keeper.response_off;
    }
    set_stage(STAGE_OFFERED);
}

/* Returns how far the child got. */
static enum stage hand_over(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg)
{
    offer(ctx->task, op, arg);
    while (!await(child_is_done, LOOK_NS))
        if (op != MESH_OP_INIT && mesh_ctx_cancelled(ctx))
            STORE_RELAXED(&keeper.handoff->unwanted, true);
    ctx->task->cancelled = false; /* it counts only if the child has asked */
    return (enum stage)LOAD_ORDERED(&keeper.handoff->stage);
}

__attribute__((noreturn)) static void die_as_the_child_did(void)
{
    sigset_t none;

    if (WIFSIGNALED(keeper.wait_status)) {
        prctl(PR_SET_DUMPABLE, 0); /* the child's core is the one that matters */
        signal(WTERMSIG(keeper.wait_status), SIG_DFL);
        sigemptyset(&none);
        pthread_sigmask(SIG_SETMASK, &none, NULL);
        raise(WTERMSIG(keeper.wait_status));
    }
    _exit(WEXITSTATUS(keeper.wait_status));
}

/* Only what a task may change, and no pointer: the child could have written anything. */
static uint32_t take_back(struct task *task)
{
    const struct handoff *handoff = keeper.handoff;
    uint32_t len = LOAD_RELAXED(&handoff->task.response_len);

    task->faulted = handoff->task.faulted;
    task->failed = handoff->task.failed;
    task->cancelled = handoff->task.cancelled;
    task->responded = handoff->task.responded && len <= task->response_max;
    task->response_len = task->responded ? len : 0;
    if (task->response_len > 0)
        memcpy(task->response, (const uint8_t *)handoff + keeper.response_off, len);
    if (task->failed)
        memcpy(task->message, handoff->message, TASK_MESSAGE_BYTES - 1);
    return handoff->result;
}

static uint32_t have_task_run(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *unused)
{
    enum stage reached = hand_over(ctx, op, arg);

    (void)unused;
    /* One that died while it waited was not this call's doing. */
    if (reached == STAGE_OFFERED) {
        mesh_sdk_keeper_rest();
        make_child();
        reached = hand_over(ctx, op, arg);
    }
    if (reached != STAGE_DONE)
        die_as_the_child_did();
    return take_back(ctx->task);
}

static void have_init_run(const mesh_worker_ctx *ctx, void *unused)
{
    have_task_run(ctx, MESH_OP_INIT, 0, unused);
}

static size_t whole_pages(size_t bytes)
{
    return (bytes + (size_t)getpagesize() - 1) & ~((size_t)getpagesize() - 1);
}

void mesh_sdk_become_keeper(void)
{
    const struct task_limits *limits = &mesh_sdk.files.limits;
    sigset_t child_only, stack_only;

    keeper.pid = getpid();
    keeper.program = mesh_sdk.program;
    mesh_sdk.program =
        (mesh_worker_program){keeper.program.init ? have_init_run : NULL, have_task_run, NULL};
    /* A task has at least one byte behind its request to write a terminator in. */
    keeper.response_off = whole_pages(sizeof(struct handoff) + limits->request_bytes + 1);
    keeper.guard_off = keeper.response_off + whole_pages(limits->response_bytes);
    keeper.bytes = keeper.guard_off + whole_pages(1);

    sigemptyset(&child_only);
    sigaddset(&child_only, SIGCHLD);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = ring, .sa_flags = SA_RESTART},
              &keeper.on_child);
    pthread_sigmask(SIG_UNBLOCK, &child_only, &keeper.mask);

    /* The child gets it too, and a hung task's stack is the child's. */
    sigemptyset(&stack_only);
    sigaddset(&stack_only, STACK_SIGNAL);
    pthread_sigmask(SIG_BLOCK, &stack_only, NULL);
}

bool mesh_sdk_is_keeper(void)
{
    return keeper.pid != 0;
}

bool mesh_sdk_keeper_has_child(void)
{
    return keeper.handoff && LOAD_ORDERED(&keeper.handoff->stage) == STAGE_WAITING;
}
