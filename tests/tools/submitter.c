/*
 * Lets the tests drive the parts of libmesh-client that keep many calls in flight.
 *
 * Usage: submitter PROGRAM. Each line on standard input is a command from the table below with up
 * to three numbers, and gets one line in answer. Requests are made here and responses checked here,
 * so they can be of any size.
 */
#include <err.h>
#include <inttypes.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <mesh/client.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/workers/ops.h"

static mesh_client *client;
static const mesh_reply *held;
static struct timespec frozen_time;
static bool sealed;

/* The linker sends the library's calls of these here. */
int __real_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size), *__wrap_realloc(void *old, size_t size);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    *time = frozen_time;
    return frozen_time.tv_sec != 0 ? 0 : __real_clock_gettime(clock, time);
}

void *__wrap_malloc(size_t size)
{
    return sealed ? (abort(), NULL) : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return sealed ? (abort(), NULL) : __real_calloc(count, size);
}

void *__wrap_realloc(void *old, size_t size)
{
    return sealed ? (abort(), NULL) : __real_realloc(old, size);
}

static uint8_t request_byte(size_t len, size_t at)
{
    return (uint8_t)(len + at * 7 + (at >> 8) + (at >> 20));
}

static uint64_t submit_pattern(uint8_t *bytes, const long *args)
{
    size_t len = (size_t)args[0];

    if (!bytes)
        errx(1, "out of memory");
    for (size_t at = 0; at < len; at++)
        bytes[at] = request_byte(len, at);
    return mesh_client_submit_call(client, (uint32_t)args[1], bytes, len, (int)args[2]);
}

/* OP_REQ's result is the length of its request. */
static bool is_the_echo(const mesh_reply *reply)
{
    size_t len = reply->result;

    for (size_t at = 0; at < reply->len; at++)
        if (reply->data[at] != request_byte(len, len - 1 - at))
            return false;
    return true;
}

/* OP ARG TIMEOUT_MS */
static void submit_task(const long *args)
{
    printf("%" PRIu64 "\n",
           mesh_client_submit_task(client, (uint32_t)args[0], (uint32_t)args[1], (int)args[2]));
}

/* LEN ARG TIMEOUT_MS */
static void submit_call(const long *args)
{
    uint8_t *bytes = malloc((size_t)args[0] + 1);

    printf("%" PRIu64 "\n", submit_pattern(bytes, args));
    free(bytes);
}

/* LEN ARG TIMEOUT_MS */
static void submit_in_place(const long *args)
{
    printf("%" PRIu64 "\n", submit_pattern(mesh_client_reserve(client, (size_t)args[0]), args));
}

/* Looks at the last reply again, with no call of the library's in between. */
static void show_held(const long *args)
{
    (void)args;
    if (!held) {
        puts("none");
        return;
    }
    printf("%s %" PRIu64 " %u %zu %d %d %.*s\n", mesh_status_name(held->status), held->id,
           held->result, held->len, is_the_echo(held), held->started,
           (int)strcspn(held->message, "\n"), held->message);
}

/* WAIT_MS */
static void next(const long *args)
{
    held = mesh_client_next(client, (int)args[0]);
    show_held(args);
}

/* OP ARG TIMEOUT_MS */
static void task(const long *args)
{
    mesh_client_task(client, (uint32_t)args[0], (uint32_t)args[1], (int)args[2], &held);
    show_held(args);
}

static void in_flight(const long *args)
{
    (void)args;
    printf("%zu\n", mesh_client_in_flight(client));
}

/* ID */
static void limit_tasks(const long *args)
{
    mesh_client_limit_tasks(client, (int)args[0]);
    printf("0\n");
}

static void cancel(const long *args)
{
    mesh_client_cancel(client, (uint64_t)args[0]);
    in_flight(args);
}

static void descriptor(const long *args)
{
    (void)args;
    printf("%d\n", mesh_client_fd(client));
}

/* FD WAIT_MS */
static void readable(const long *args)
{
    printf("%d\n", poll(&(struct pollfd){(int)args[0], POLLIN, 0}, 1, (int)args[1]));
}

/* A task, or a request of this length. */
static uint64_t submit_load(uint32_t number, long len)
{
    if (len == 0)
        return mesh_client_submit_task(client, OP_NEXT, number, -1);
    uint8_t *bytes = malloc((size_t)len);
    uint64_t id = submit_pattern(bytes, (const long[]){len, 0, -1});
    free(bytes);
    return id;
}

/*
 * DEPTH LEN. Keeps that many calls in flight until the next line. Answers with the good and the
 * bad.
 */
static void load(const long *args)
{
    const uint64_t first_id = submit_load(0, args[1]);
    uint64_t good = 0, bad = 0;
    uint32_t sent = 1;
    bool ending = false;

    for (const mesh_reply *reply; (reply = mesh_client_next(client, -1));) {
        bool right = reply->status == MESH_CALL_OK &&
                     (args[1] > 0 ? reply->len == (size_t)args[1] && is_the_echo(reply)
                                  : reply->result == reply->id - first_id + 1);

        if (!right && bad == 0)
            warnx("%s: %s", mesh_status_name(reply->status), reply->message);
        good += right;
        bad += !right;
        ending = ending || poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) > 0;
        while (!ending && mesh_client_in_flight(client) < (size_t)args[0])
            submit_load(sent++, args[1]);
    }
    while (getchar() > '\n')
        continue;
    printf("%" PRIu64 " %" PRIu64 "\n", good, bad);
}

/* The child answers, and obeys until `leave`. The parent answers that, with the wait status. */
static void fork_and_wait(const long *args)
{
    int status = 0;
    pid_t child = fork();

    (void)args;
    if (child != 0 && waitpid(child, &status, 0) < 0)
        err(1, "fork");
    printf("%d\n", status);
}

static void leave(const long *args)
{
    (void)args;
    mesh_client_close(client);
    _exit(0);
}

/* A child that leaves the client alone, and lasts until standard input closes. */
static void fork_idler(const long *args)
{
    pid_t child = fork();

    (void)args;
    if (child == 0)
        _exit(poll(&(struct pollfd){.fd = STDIN_FILENO}, 1, -1) < 0);
    printf("%d\n", child);
}

/* With no time passing the library finds itself busy, however slow the test is. */
static void freeze_clock(const long *args)
{
    (void)args;
    __real_clock_gettime(CLOCK_MONOTONIC, &frozen_time);
    puts("0");
}

#define ALLOW(number)                                                                              \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

/* From now on an allocation ends the process, as does a system call but for our own lines. */
static void seal(const long *args)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW(SYS_read),
        ALLOW(SYS_write),
        ALLOW(SYS_getcpu), /* where neither rseq nor the vDSO has it */
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof rules / sizeof rules[0], rules};

    (void)args;
    prctl(PR_SET_DUMPABLE, 0);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    sealed = prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
    printf("%d\n", sealed);
}

static const struct {
    const char *name;
    void (*run)(const long *args);
} commands[] = {
    {"submit_task", submit_task},
    {"submit_call", submit_call},
    {"submit_in_place", submit_in_place},
    {"next", next},
    {"task", task},
    {"held", show_held},
    {"in_flight", in_flight},
    {"cancel", cancel},
    {"limit_tasks", limit_tasks},
    {"fd", descriptor},
    {"readable", readable},
    {"load", load},
    {"fork", fork_and_wait},
    {"leave", leave},
    {"fork_idler", fork_idler},
    {"freeze_clock", freeze_clock},
    {"seal", seal},
};

static void obey(char *line)
{
    const char *name = strsep(&line, " \n");
    long args[3] = {0};

    for (size_t i = 0; line && i < sizeof args / sizeof args[0]; i++)
        args[i] = strtol(line, &line, 10);
    for (size_t i = 0; i < sizeof commands / sizeof commands[0]; i++) {
        if (strcmp(name, commands[i].name) == 0) {
            commands[i].run(args);
            return;
        }
    }
    errx(2, "there is no command %s", name);
}

int main(int argc, char **argv)
{
    char line[128];

    if (argc != 2)
        errx(2, "usage: submitter PROGRAM");
    if (mesh_client_open(&client, NULL, argv[1]) != MESH_CALL_OK)
        errx(1, "%s", mesh_client_open_error());
    /* So that neither poll nor fork finds a line in a buffer. */
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    while (fgets(line, sizeof line, stdin))
        obey(line);
    mesh_client_close(client);
    return 0;
}
