#include "worker-sdk/nursery.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

static struct {
    struct nursery shared;
    mesh_worker_program program;
    int fd; /* of the handoff, the request, the response and the ring */
    size_t bytes;
    struct sigaction on_child; /* as the program had it */
    DIR *home;                 /* if it is sandboxed */
} the;

static void require(bool ok, const char *action)
{
    if (!ok)
        mesh_worker_panic("cannot %s: %s", action, strerror(errno));
}

static size_t whole_pages(size_t bytes)
{
    return (bytes + (size_t)getpagesize() - 1) & ~((size_t)getpagesize() - 1);
}

/* Opens the next part of the file, which a page that faults then follows. */
static void *open_part(uint8_t **next, size_t bytes)
{
    uint8_t *part = *next;

    require(mprotect(part, bytes, PROT_READ | PROT_WRITE) == 0, "map memory for calls");
    *next += bytes + whole_pages(1);
    return part;
}

static void map_shared_memory(struct nursery *shared)
{
    /* A task has at least one byte behind its request to write a terminator in. */
    size_t head = whole_pages(sizeof(struct handoff)),
           request = whole_pages(mesh_sdk.files.limits.request_bytes + 1),
           response = whole_pages(mesh_sdk.files.limits.response_bytes);

    the.bytes = head + request + response + STREAM_RING_BYTES + 4 * whole_pages(1);
    the.fd = memfd_create("meshvisor-handoff", MFD_CLOEXEC);
    require(the.fd >= 0 && ftruncate(the.fd, (off_t)the.bytes) == 0, "make memory for calls");
    uint8_t *next = mmap(NULL, the.bytes, PROT_NONE, MAP_SHARED, the.fd, 0);
    shared->births = mmap(NULL, sizeof(struct births), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(next != MAP_FAILED && shared->births != MAP_FAILED, "map memory for calls");
    shared->handoff = open_part(&next, head);
    shared->request = open_part(&next, request);
    shared->response = open_part(&next, response);
    shared->ring = open_part(&next, STREAM_RING_BYTES);
}

static void die_with(pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
}

static void ring(void)
{
    ADD_ORDERED(&the.shared.handoff->bell, 1);
    futex_wake(&the.shared.handoff->bell, FUTEX_BITSET_MATCH_ANY);
}

static void leave_the_nursery(void)
{
    die_with(the.shared.pid);
    close(the.fd);
    sigaction(SIGCHLD, &the.on_child, NULL);
    mesh_sdk_watch_process();
    require(mesh_sdk_reopen_files(-1), "open main's files again");
    require(mesh_sdk_confine(true), "confine a call's process");
}

static void run_offered_task(struct handoff *handoff)
{
    mesh_worker_ctx *ctx = &mesh_sdk.nodes[mesh_sdk.run.first_node];

    ctx->own_task = handoff->task;
    if (mesh_sdk.files.limits.sandbox)
        mesh_sdk.files.tasks->nodes = handoff->nodes;
    if (handoff->op == MESH_OP_INIT)
        the.program.init(ctx, the.program.user);
    else
        handoff->result = the.program.task(ctx, handoff->op, handoff->arg, the.program.user);
    if (ctx->task->emission.has_begun)
        mesh_sdk_end_emission(ctx);
    handoff->task = ctx->own_task;
}

__attribute__((noreturn)) static void be_the_child(struct handoff *handoff)
{
    mesh_sdk_begin_process();
    STORE_ORDERED(&handoff->stage, STAGE_READY);
    ring();
    while (LOAD_ORDERED(&handoff->stage) == STAGE_READY)
        futex_wait(&handoff->stage, STAGE_READY, FUTEX_BITSET_MATCH_ANY, NULL);
    run_offered_task(handoff);
    mesh_sdk_unwatch_process(); /* whatever its exit handlers do, the call has been answered */
    STORE_ORDERED(&handoff->stage, STAGE_DONE);
    ring();
    exit(EXIT_SUCCESS);
}

static bool has_left_something(void)
{
    siginfo_t info;
    int names = 0;

    if (the.home)
        for (rewinddir(the.home); names <= 2 && readdir(the.home);)
            names++;
    return names > 2 || waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

static void raise_a_child(struct births *births, uint32_t number)
{
    struct rusage used = {0};

    require(fallocate(the.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)the.bytes) == 0,
            "clear the memory of a call");
    STORE_ORDERED(&the.shared.handoff->bell, number << 16); /* no value that the keeper has seen */
    STORE_ORDERED(&births->begun, number);
    pid_t child = mesh_sdk_fork(leave_the_nursery);
    if (child == 0)
        be_the_child(the.shared.handoff);
    require(child > 0 && TEMP_FAILURE_RETRY(wait4(child, &births->wait_status, 0, &used)) == child,
            "fork");

    births->left_something = has_left_something();
    births->cpu_us += (uint64_t)((used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1000000 +
                                 used.ru_utime.tv_usec + used.ru_stime.tv_usec);
    STORE_ORDERED(&births->ended, number);
    /* A keeper that wants the next one already has no use for this news. */
    if (births->left_something || LOAD_ORDERED(&births->wanted) == number)
        ring();
}

__attribute__((noreturn)) static void be_the_nursery(struct births *births)
{
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &the.on_child);
    require(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 &&
                madvise(births, sizeof *births, MADV_DONTFORK) == 0,
            "start a nursery");
    if (mesh_sdk.files.limits.sandbox) {
        const char *home = getenv("TMPDIR");

        require(home && ((the.home = opendir(home)) || errno == ENOTDIR), /* it may have none */
                "open its temporary folder");
        mesh_sdk_cut_off(the.shared.handoff->control, &the.shared.handoff->words);
    }
    for (uint32_t number = 1; !births->left_something; number++) {
        while (LOAD_ORDERED(&births->wanted) != number)
            futex_wait(&births->wanted, number - 1, FUTEX_BITSET_MATCH_ANY, NULL);
        raise_a_child(births, number);
    }
    for (;;) /* the keeper is about to halt as spent, and the host then ends us all */
        pause();
}

void mesh_sdk_open_nursery(struct nursery *nursery, const mesh_worker_program *program)
{
    pid_t keeper = getpid();

    map_shared_memory(nursery);
    require((nursery->pid = _Fork()) >= 0, "fork");
    if (nursery->pid > 0) {
        close(the.fd);
        return;
    }
    die_with(keeper);
    the.shared = *nursery;
    the.shared.pid = getpid();
    the.program = *program;
    be_the_nursery(nursery->births);
}
