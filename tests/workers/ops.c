/* The ops that both test workers run. `plain` links this, so it uses nothing of the project's. */
#include "ops.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define UNSANITIZED __attribute__((noinline, no_sanitize("address", "undefined")))

#define MAILBOX_FD     4
#define MAILBOX_BYTES  0x800000
#define PROG_CTL       0x2000
#define PROG_CTL_BYTES 0x800
#define R_BAD_OP       0xffffffff

/* Far longer than any test waits, yet a failed test leaves no process for good. */
#define GRANDCHILD_SECONDS 600

/* A crash has to reach the host as its signal, not as ASan's report and exit status. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "handle_segv=0:handle_sigbus=0:handle_abort=0:use_sigaltstack=0";
}

static void sleep_ms(uint32_t ms)
{
    struct timespec left = {.tv_sec = ms / 1000, .tv_nsec = (long)(ms % 1000) * 1000000};

    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

/* No path means that the test set no condition. */
static bool is_missing(const char *path)
{
    return path && access(path, F_OK) != 0;
}

static void await_file(const char *path)
{
    while (is_missing(path))
        sleep_ms(1);
}

/* The line tells a test that the worker has got this far. */
static void await_file_named_by(const char *variable)
{
    const char *path = getenv(variable);

    if (is_missing(path))
        printf("waiting for %s\n", path);
    await_file(path);
}

static uint32_t pass_gate(const struct task *task, uint32_t gate)
{
    char path[32];

    snprintf(path, sizeof path, "gate-%u", gate);
    task_add(task, VIEW_ENTERED, 1);
    await_file(path);
    return gate;
}

static void pass_task_gate(const struct task *task, uint32_t arg)
{
    const char *gate = getenv("TASK_GATE");

    if (!gate || strtoul(gate, NULL, 10) != arg)
        return;
    printf("at gate %u\n", arg);
    pass_gate(task, arg);
}

static _Noreturn void hang(void)
{
    for (;;)
        pause();
}

static void announce_crash(const char *words)
{
    /* RLIMIT_CORE does not stop a core_pattern that pipes to a collector. */
    prctl(PR_SET_DUMPABLE, 0);
    printf("last words: %s\n", words);
}

UNSANITIZED void ops_wild_store(const char *words, volatile uint32_t *target)
{
    /* Hidden from the compiler, which may turn a store that it knows is null into SIGILL. */
    volatile uint32_t *volatile hidden = target;

    announce_crash(words);
    *hidden = 0xbadc0de; /* NOLINT(clang-analyzer-core.NullDereference) */
}

/* NOLINTNEXTLINE(misc-no-recursion) */
UNSANITIZED static uint32_t recurse(const volatile uint32_t *outer)
{
    volatile uint32_t frame[64];

    frame[0] = *outer + 1;
    return frame[0] ? recurse(frame) + frame[0] : 0;
}

static uint32_t crash(uint32_t op, uint32_t arg)
{
    const uint32_t depth = 0;

    switch (op) {
    case OP_ABORT:
        announce_crash("abort");
        abort();
    case OP_OVERFLOW:
        announce_crash("stack overflow");
        return recurse(&depth);
    case OP_EXIT:
        puts("last words: exit");
        exit((int)arg);
    default:
        ops_wild_store("null store", NULL);
        return 0;
    }
}

static uint32_t echo_reversed(const struct task *task)
{
    struct bytes request = task_request(task);
    struct bytes response = task_response(task);
    uint32_t len = request.len < response.len ? request.len : response.len;

    for (uint32_t i = 0; i < len; i++)
        response.data[i] = request.data[request.len - 1 - i];
    task_respond(task, len);
    return request.len;
}

static uint32_t tell_and_crash(struct bytes request)
{
    uint32_t hash = 0;

    for (uint32_t i = 0; i < request.len; i++)
        hash = hash * 31 + request.data[i];
    printf("request %u\n", hash);
    return crash(OP_SEGV, 0);
}

static bool says(struct bytes request, const char *word)
{
    return request.len == strlen(word) && memcmp(request.data, word, request.len) == 0;
}

static uint32_t obey(const struct task *task)
{
    struct bytes request = task_request(task);

    task_add(task, VIEW_TASKS, 1);
    if (says(request, "crash"))
        return crash(OP_SEGV, 0);
    if (says(request, "gate"))
        pass_gate(task, 0);
    if (says(request, "nap"))
        sleep_ms(20);
    return says(request, "silent") ? 0 : echo_reversed(task);
}

static void store_record(const struct task *task, uint32_t area, uint64_t value)
{
    uint32_t off = area + 8 * (task_ticket(task) % 64);

    task_store(task, off, (uint32_t)value);
    task_store(task, off + 4, (uint32_t)(value >> 32));
}

static uint32_t serve_job(const struct task *task, uint32_t arg)
{
    task_add(task, VIEW_TASKS, 1);
    pass_task_gate(task, arg);

    uint64_t item =
        (uint64_t)task_load(task, VIEW_JOB_BASE + 4) << 32 | (task_load(task, VIEW_JOB_BASE) + arg);
    if (arg == JOB_CRASHES) {
        printf("item %llu\n", (unsigned long long)item);
        return crash(OP_SEGV, 0);
    }
    store_record(task, VIEW_JOB_OUT, item);
    if (item % 2 == 1)
        store_record(task, VIEW_JOB_PAYLOAD, ~item);
    return arg == JOB_FAILS ? R_BAD_OP : 7;
}

static uint32_t serve_request(const struct task *task, uint32_t arg)
{
    switch (arg) {
    case REQ_OBEY:
        return obey(task);
    case REQ_CRASH:
        return crash(OP_SEGV, 0);
    case REQ_TELL:
        return tell_and_crash(task_request(task));
    case REQ_SILENT:
        return 0;
    case REQ_TOO_LONG:
        task_respond(task, task_response(task).len + 1);
        return 0;
    default:
        if (arg >= REQ_GATE)
            pass_gate(task, arg);
        return echo_reversed(task);
    }
}

static uint32_t hash_input(const struct task *task)
{
    uint32_t hash = 0;
    uint8_t byte;

    while (task_input_pop(task, &byte))
        hash = hash * 31 + byte;
    return hash;
}

static void flood(uint32_t mebibytes)
{
    char chunk[1 << 14];

    memset(chunk, 'x', sizeof chunk);
    for (uint64_t sent = 0; sent < (uint64_t)mebibytes << 20; sent += sizeof chunk)
        fwrite(chunk, 1, sizeof chunk, stdout);
    fflush(stdout);
}

static void print_binary(void)
{
    static const char line[] = "before \033[2J\033]0;title\a \0\0 \xff\xc0\xaf\xe2\x82 \r after\n";

    fwrite(line, 1, sizeof line - 1, stdout);
    fflush(stdout);
}

/* Returns only once the child has detached, so that the test may signal it straight away. */
static uint32_t fork_grandchild(void)
{
    int detached[2];
    char byte;

    if (pipe(detached) != 0)
        return R_BAD_OP;
    pid_t pid = fork();
    if (pid == 0) {
        setsid();
        signal(SIGTERM, SIG_IGN);
        close(detached[0]);
        close(detached[1]);
        sleep_ms(GRANDCHILD_SECONDS * 1000);
        _exit(0);
    }
    close(detached[1]);
    while (read(detached[0], &byte, 1) < 0 && errno == EINTR)
        continue;
    close(detached[0]);
    return pid < 0 ? R_BAD_OP : (uint32_t)pid;
}

/* Through a mapping of its own, since the SDK's is mostly read-only. */
static uint32_t trash(size_t off, size_t len, uint32_t arg)
{
    uint8_t *mailbox = mmap(NULL, MAILBOX_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, MAILBOX_FD, 0);
    uint32_t state = arg;

    if (mailbox == MAP_FAILED)
        return R_BAD_OP;
    for (size_t i = 0; i < len; i++) {
        state = state * 1664525 + 1013904223;
        mailbox[off + i] = (uint8_t)(arg <= UINT8_MAX ? arg : state >> 24);
    }
    munmap(mailbox, MAILBOX_BYTES);
    return 0;
}

static uint32_t allocate(uint32_t mebibytes)
{
    size_t len = (size_t)mebibytes << 20;
    void *memory = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return REFUSED;
    memset(memory, 1, len);
    return mebibytes;
}

static uint64_t read_ms(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static uint32_t burn(uint32_t ms)
{
    uint64_t used = read_ms(CLOCK_THREAD_CPUTIME_ID), end = read_ms(CLOCK_MONOTONIC) + ms;

    while (read_ms(CLOCK_MONOTONIC) < end)
        continue;
    return (uint32_t)(read_ms(CLOCK_THREAD_CPUTIME_ID) - used);
}

static uint32_t load_from_peer(const struct task *task, uint32_t slot, uint32_t off)
{
    uint32_t value;

    return task_peer_load(task, slot, off, &value) ? value : REFUSED;
}

static uint32_t exchange(const struct task *task, uint32_t round, uint32_t value)
{
    float mine[8] = {(float)value}, sum[8];

    return task_exchange(task, round, mine, sum) ? (uint32_t)sum[0] : REFUSED;
}

void ops_start(void)
{
    const struct rlimit no_core = {0, 0};
    const char *needed = getenv("START_NEEDS");

    setrlimit(RLIMIT_CORE, &no_core);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (is_missing(needed)) {
        fprintf(stderr, "cannot start without %s\n", needed);
        exit(1);
    }
    await_file_named_by("START_AWAITS");
}

void ops_init(const struct task *task)
{
    task_add(task, VIEW_INITS, 1);
    puts("init ran");
    if (is_missing(getenv("INIT_NEEDS")))
        crash(OP_SEGV, 0);
    await_file_named_by("INIT_AWAITS");
}

/* The ops that have no result. False when `op` is not among them. */
static bool act(const struct task *task, uint32_t op, uint32_t arg)
{
    switch (op) {
    case OP_STORE:
        task_store(task, arg_high(arg), arg_low(arg));
        return true;
    case OP_COUNT:
        task_count(task, arg_high(arg), arg_low(arg));
        return true;
    case OP_PRINT:
        printf("line %u\n", arg);
        return true;
    case OP_FLOOD:
        flood(arg);
        return true;
    case OP_PRINT_BINARY:
        print_binary();
        if (arg != 0)
            abort();
        return true;
    case OP_CLOSE_OUTPUT:
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        return true;
    default:
        return false;
    }
}

uint32_t ops_run(const struct task *task, uint32_t op, uint32_t arg)
{
    switch (op) {
    case OP_TASK:
        pass_task_gate(task, arg);
        task_set_bits(task, VIEW_ARGS, 1U << (arg % 32));
        task_add(task, VIEW_TASKS, 1);
        pipe_ops_flow(task);
        return arg;
    case OP_REQ:
        return serve_request(task, arg);
    case OP_JOB:
        return serve_job(task, arg);
    case OP_NEXT:
        return arg + 1;
    case OP_PID:
        return (uint32_t)getpid();
    case OP_SLEEP:
        sleep_ms(arg);
        return arg;
    case OP_GATE:
        return pass_gate(task, arg);
    case OP_HANG:
        task_add(task, VIEW_ENTERED, 1);
        hang();
    case OP_BUMP:
        return task_add(task, arg, 1) + 1;
    case OP_LOAD:
        return task_load(task, arg);
    case OP_SEGV:
    case OP_ABORT:
    case OP_OVERFLOW:
    case OP_EXIT:
        return crash(op, arg);
    case OP_SEGV_IF:
        printf("word %u\n", task_load(task, arg));
        return task_load(task, arg) ? crash(OP_SEGV, 0) : 0;
    case OP_FAULT:
        return task_load(task, task_view_len(task) + arg);
    case OP_INPUT:
        return hash_input(task);
    case OP_GRANDCHILD:
        return fork_grandchild();
    case OP_ALLOCATE:
        return allocate(arg);
    case OP_BURN:
        return burn(arg);
    case OP_TRASH_BLOCK:
        return trash(PROG_CTL + (size_t)PROG_CTL_BYTES * task_slot(task), PROG_CTL_BYTES, arg);
    case OP_TRASH_ALL:
        return trash(0, MAILBOX_BYTES, arg);
    case OP_RUN_REQ:
        return task_request_run(task, arg_high(arg), arg_low(arg) != 0);
    case OP_EXCHANGE:
        return exchange(task, arg_high(arg), arg_low(arg));
    case OP_PEER_LOAD:
        return load_from_peer(task, arg_high(arg), arg_low(arg));
    default:
        return act(task, op, arg) ? 0 : pipe_ops_run(task, op, arg);
    }
}
