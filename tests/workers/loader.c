/*
 * A worker whose main leaves things behind, each named by an argument. It notes each run of main,
 * and of its exit handler, in the file `history`. enum loader_op has its tasks.
 */
#include "base/array.h"
#include "ops.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <mesh/abi/native.h>
#include <mesh/worker.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MODEL_BYTES = 64 << 20
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t started;
static pthread_t thread;
static bool has_thread;
static int data = -1, connection[2];
static uint8_t *model;
static uint32_t node_in_main, node_in_handler = REFUSED, tasks;
static pid_t forked_as;
static void (*parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags);

/* As in ops.c: a crash has to reach the host as its signal. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "handle_segv=0:handle_abort=0:use_sigaltstack=0:detect_leaks=0";
}

static void require(bool ok)
{
    if (!ok)
        mesh_worker_panic("the test's set-up failed");
}

static void note(const char *what)
{
    FILE *file = fopen("history", "ae");

    require(file && fprintf(file, "%s %d\n", what, getpid()) > 0 && fclose(file) == 0);
}

static void note_exit(void)
{
    note("exit");
}

static uint32_t node_variable(void)
{
    const char *text = getenv("MESHVISOR_NODE");

    return text ? (uint32_t)strtoul(text, NULL, 10) : REFUSED;
}

static void after_fork(void)
{
    forked_as = getpid();
    node_in_handler = node_variable();
    if (access("fork-crashes", F_OK) == 0)
        abort();
}

static void *hold_lock(void *unused)
{
    pthread_mutex_lock(&lock);
    pthread_barrier_wait(&started);
    for (;;)
        pause();
    return unused;
}

static void *await_lock(void *unused)
{
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    return unused;
}

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void leave_thread(void)
{
    pthread_barrier_init(&started, NULL, 2);
    require(pthread_create(&thread, NULL, hold_lock, NULL) == 0);
    pthread_barrier_wait(&started);
}

static void leave_stuck_handler(void)
{
    leave_thread();
    pthread_atfork(take_lock, NULL, NULL);
}

static void end_thread(void)
{
    if (has_thread) {
        pthread_mutex_unlock(&lock);
        pthread_join(thread, NULL);
    }
    has_thread = false;
}

/* As OpenBLAS does. */
static void leave_polite_thread(void)
{
    take_lock();
    require(has_thread = pthread_create(&thread, NULL, await_lock, NULL) == 0);
    pthread_atfork(end_thread, NULL, NULL);
}

static void count(void *sum)
{
    __atomic_add_fetch((uint32_t *)sum, 1, __ATOMIC_SEQ_CST);
}

static uint32_t run_in_parallel(void)
{
    uint32_t sum = 0;

    parallel(count, &sum, 3, 0);
    return sum;
}

/* What `#pragma omp parallel` compiles to, whichever compiler builds this. */
static void leave_openmp(void)
{
    void *gomp = dlopen("libgomp.so.1", RTLD_NOW);

    require(gomp && (*(void **)&parallel = dlsym(gomp, "GOMP_parallel")) && run_in_parallel() == 3);
}

static void leave_data(void)
{
    require((data = open("data", O_RDONLY)) >= 0 && lseek(data, 4, SEEK_SET) == 4);
}

static void leave_appended(void)
{
    require(freopen("appended", "a", stdout) != NULL);
}

static void leave_buffered(void)
{
    static char buffer[BUFSIZ];

    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    puts("buffered in main");
}

static void leave_output_copy(void)
{
    require((data = dup(STDERR_FILENO)) >= 0);
}

static void leave_written(void)
{
    require(open("written", O_WRONLY | O_CREAT, 0600) >= 0);
}

static void leave_socket(void)
{
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, connection) == 0);
}

static void leave_pipe(void)
{
    require(pipe(connection) == 0);
}

static void leave_eventfd(void)
{
    require(eventfd(0, 0) >= 0);
}

static void leave_shared_memory(void)
{
    require(mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

static void leave_unforked_memory(void)
{
    require(madvise(mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1,
                    MADV_DONTFORK) == 0);
}

static void leave_alarm(void)
{
    alarm(3600);
}

static uint32_t start_child(void)
{
    pid_t child = fork();

    if (child != 0)
        return (uint32_t)child;
    for (;;)
        pause();
}

static void leave_child(void)
{
    start_child();
}

static void ignore_children(void)
{
    signal(SIGCHLD, SIG_IGN);
}

static void leave_crashing_forks(void)
{
    pthread_atfork(NULL, NULL, abort);
}

static void leave_crashing_preparation(void)
{
    pthread_atfork(abort, NULL, NULL);
}

static void leave_slowly(void)
{
    sleep(1);
}

static void leave_model(void)
{
    require((model = malloc(MODEL_BYTES)) != NULL);
    memset(model, 7, MODEL_BYTES);
}

static uint32_t read_word(void)
{
    uint32_t word;

    return read(data, &word, sizeof word) == sizeof word ? word : REFUSED;
}

static uint32_t edit_model(uint32_t value)
{
    uint8_t before = model[MODEL_BYTES / 2];

    model[MODEL_BYTES / 2] = (uint8_t)value;
    return before;
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    struct stat status;

    (void)ctx, (void)user;
    tasks++;
    switch (op) {
    case OP_PID:
        return (uint32_t)getpid();
    case OP_ABORT:
        abort();
    case OP_PRINT:
        return (uint32_t)dprintf(data >= 0 ? data : STDOUT_FILENO, "line %u\n", arg);
    case LOADER_TASKS:
        return tasks;
    case LOADER_READ:
        return read_word();
    case LOADER_SOCKET:
        return fstat(connection[0], &status) == 0 ? (uint32_t)status.st_ino : REFUSED;
    case LOADER_PARALLEL:
        return run_in_parallel();
    case LOADER_NODES:
        return forked_as == getpid() ? node_in_main << 16 | node_in_handler : 0;
    case LOADER_CHILD:
        return start_child();
    case LOADER_SAY_HALTED:
        return (uint32_t)dprintf(MESH_NATIVE_STATUS_FD, "halted 1\n");
    case LOADER_EDIT:
        return edit_model(arg);
    default:
        return MESH_R_BAD_OP;
    }
}

static void leave(const char *name)
{
    static const struct {
        const char *name;
        void (*leave)(void);
    } kinds[] = {
        {"thread", leave_thread},
        {"stuck-handler", leave_stuck_handler},
        {"polite-thread", leave_polite_thread},
        {"openmp", leave_openmp},
        {"data", leave_data},
        {"appended", leave_appended},
        {"buffered", leave_buffered},
        {"output-copy", leave_output_copy},
        {"written", leave_written},
        {"socket", leave_socket},
        {"pipe", leave_pipe},
        {"eventfd", leave_eventfd},
        {"shared-memory", leave_shared_memory},
        {"unforked-memory", leave_unforked_memory},
        {"alarm", leave_alarm},
        {"child", leave_child},
        {"ignored-children", ignore_children},
        {"crashing-forks", leave_crashing_forks},
        {"crashing-preparation", leave_crashing_preparation},
        {"slowly", leave_slowly},
        {"model", leave_model},
    };
    size_t i = 0;

    while (i < ARRAY_LEN(kinds) && strcmp(kinds[i].name, name) != 0)
        i++;
    require(i < ARRAY_LEN(kinds));
    kinds[i].leave();
}

int main(int argc, char **argv)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    note("main");
    require(access("main-fails", F_OK) < 0);
    node_in_main = node_variable();
    for (int i = 1; i < argc; i++)
        leave(argv[i]);
    pthread_atfork(NULL, NULL, after_fork);
    atexit(note_exit);
    mesh_worker_run(&(mesh_worker_program){.task = task});
}
