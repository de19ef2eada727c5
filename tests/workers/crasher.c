/*
 * A worker that goes wrong in many ways, for test_backtraces.py. A request's text names the way.
 * The test finds a line's number by the comment at its end.
 */
#include <dlfcn.h>
#include <mesh/worker.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define UNSANITIZED no_sanitize("address", "undefined")
#define FRAME       __attribute__((noinline, UNSANITIZED)) static
#define INLINED     __attribute__((always_inline, UNSANITIZED)) static inline

/* After a call, so that it does not become a jump, which leaves no frame. */
#define STAY() __asm__ volatile("" ::: "memory")

static _Thread_local const mesh_worker_ctx *context;
static volatile bool always = true;
static int *volatile wild = (int *)0x1230;

/* As in ops.c: a crash has to reach the host as its signal. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "handle_segv=0:handle_sigbus=0:handle_abort=0:use_sigaltstack=0:detect_leaks=0";
}

INLINED void store_inlined(void)
{
    *wild = 1; /* store */
}

FRAME void store(void)
{
    store_inlined(); /* inlined call */
    STAY();
}

FRAME void segv(void)
{
    store(); /* outer call */
    STAY();
}

FRAME void call_null(void)
{
    static void (*volatile nowhere)(void);

    nowhere(); /* NOLINT(clang-analyzer-core.CallAndMessage) */
    STAY();
}

FRAME void overflow(void) /* NOLINT(misc-no-recursion) */
{
    volatile char room[100];

    room[0] = 1;
    if (always)
        overflow();
    room[1] = room[0];
}

static void *do_nothing(void *unused)
{
    return unused;
}

/* With a second thread, malloc takes its lock, and aborts while it holds that. */
FRAME void spoil_heap(void)
{
    pthread_t thread;

    pthread_create(&thread, NULL, do_nothing, NULL);
    char *volatile block = malloc(100000);
    memset(block + 100000, 0xff, 16); /* the size of what follows */
    STAY();
    block = malloc(100000); /* NOLINT(clang-analyzer-unix.Malloc) */
    STAY();
}

FRAME void abort_here(void)
{
    if (always)
        abort(); /* abort */
}

FRAME void abort_there(void)
{
    if (always && wild)
        abort();
}

/* An unwinder follows the return address, and so faults. */
FRAME void smash_stack(void)
{
    ((volatile uintptr_t *)__builtin_frame_address(0))[1] = 0x4141414141;
    abort();
}

FRAME void panic(void)
{
    if (always)
        mesh_worker_panic("no way on"); /* panic */
}

FRAME void quit(void)
{
    if (always)
        exit(3); /* exit */
}

FRAME void pass_bounds(void)
{
    mesh_ctx_view_u32(context, 1 << 30); /* bounds */
    STAY();
}

static void *crash_helper(void *unused)
{
    segv();
    return unused;
}

FRAME void crash_in_own_thread(void)
{
    pthread_t thread;

    pthread_create(&thread, NULL, crash_helper, NULL);
    pthread_join(thread, NULL);
}

FRAME void outlive_child(void)
{
    if (fork() == 0)
        segv();
    wait(NULL);
    abort_here();
    STAY();
}

FRAME void call_plugin(void)
{
    void (*plugin)(void);

    *(void **)&plugin = dlsym(dlopen(getenv("PLUGIN"), RTLD_NOW), "plugin");
    plugin();
    STAY();
}

FRAME void spin(void)
{
    while (always)
        continue;
}

/* Any signal that is handled ends this, and the task with it. */
FRAME void nap(void)
{
    mesh_ctx_count(context, 0, 1);
    pause(); /* nap */
    STAY();
}

/* Of two such calls, one hangs on a thread that is not the one that a signal comes to first. */
static void nap_off_main(void)
{
    static volatile bool other_naps;

    if (gettid() != getpid()) {
        other_naps = true;
        nap();
    }
    while (!other_naps)
        usleep(100);
}

static void nap_deaf(void)
{
    sigset_t all;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    nap();
}

static void on_signal(int number)
{
    (void)number;
}

static void nap_with_own_handler(void)
{
    sigaction(SIGURG, &(struct sigaction){.sa_handler = on_signal}, NULL);
    nap();
}

static void stop(void)
{
    raise(SIGSTOP);
}

/* As a worker that an input has taken over might. */
static void forge(void)
{
    static const char lines[] = "stack begin ffffffffffffffff\n"
                                "stack module 00 /dev/zero\n"
                                "stack module - /\033[2J\xff\"\n"
                                "stack frame 1 0\n"
                                "stack frame 2 ffffffffffffffff\n"
                                "stack frame 3 0\n";

    _exit(write(3, lines, strlen(lines)) > 0);
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
#define WAY(name)                                                                                  \
    {                                                                                              \
#name, name                                                                                \
    }
    static const struct {
        const char *name;
        void (*go)(void);
    } ways[] = {WAY(segv),
                WAY(call_null),
                WAY(overflow),
                WAY(spoil_heap),
                WAY(abort_here),
                WAY(abort_there),
                WAY(smash_stack),
                WAY(panic),
                WAY(quit),
                WAY(pass_bounds),
                WAY(crash_in_own_thread),
                WAY(outlive_child),
                WAY(call_plugin),
                WAY(spin),
                WAY(nap),
                WAY(nap_off_main),
                WAY(nap_deaf),
                WAY(nap_with_own_handler),
                WAY(stop),
                WAY(forge)};
    mesh_view request = mesh_ctx_request(ctx);
    char name[32] = "";

    (void)op, (void)arg, (void)user;
    context = ctx;
    mesh_view_read(request, 0, name, mesh_view_len(request) % sizeof name);
    for (size_t i = 0; i < sizeof ways / sizeof ways[0]; i++)
        if (strcmp(name, ways[i].name) == 0)
            ways[i].go();
    mesh_ctx_respond(ctx, 0);
    return 0;
}

int main(void)
{
    mesh_worker_run(&(mesh_worker_program){.task = task});
}
