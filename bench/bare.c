#include "bench/bare.h"

#include "abi/clock.h"
#include "bench/child.h"
#include "bench/payload.h"
#include "bench/run.h"
#include "bench/unix.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_EVENTS = 512
};

static void watch(int epoll, int fd)
{
    struct epoll_event event = {EPOLLIN, {.fd = fd}};

    run_check(fd >= 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0, "watch a socket");
}

static void answer_one(int fd)
{
    uint8_t request[PAYLOAD_SMALL];
    struct answer answer;

    if (recv(fd, request, sizeof request, MSG_WAITALL) != sizeof request) {
        close(fd);
        return;
    }
    payload_answer(request, sizeof request, &answer);
    send(fd, &answer, sizeof answer, MSG_NOSIGNAL);
}

pid_t bare_start_server(void)
{
    struct epoll_event events[MOST_EVENTS];
    int listener = unix_listen("bare");
    pid_t pid = child_fork();

    if (pid > 0) {
        close(listener);
        return pid;
    }
    int epoll = epoll_create1(0);
    watch(epoll, listener);
    for (;;) {
        for (int i = 0, count = epoll_wait(epoll, events, MOST_EVENTS, -1); i < count; i++) {
            if (events[i].data.fd == listener)
                watch(epoll, accept(listener, NULL, NULL));
            else
                answer_one(events[i].data.fd);
        }
    }
}

static void *connect_caller(void)
{
    int *fd = malloc(sizeof *fd);

    if (!fd)
        run_fail("out of memory");
    *fd = unix_connect("bare");
    return fd;
}

static void call(void *connection, const void *request, size_t len, struct answer *answer)
{
    int fd = *(int *)connection;

    run_check(send(fd, request, len, MSG_NOSIGNAL) == (ssize_t)len &&
                  recv(fd, answer, sizeof *answer, MSG_WAITALL) == sizeof *answer,
              "call the bare server");
}

const struct crowd_way bare_way = {connect_caller, call};

pid_t bare_start_ticker(void)
{
    struct epoll_event event;
    pid_t pid = child_fork();

    if (pid > 0)
        return pid;
    for (int epoll = epoll_create1(0);;)
        epoll_wait(epoll, &event, 1, 1000);
}

uint64_t bare_time_segfault(unsigned idle_ms)
{
    char path[PATH_MAX], byte = 0;
    const char *argv[] = {run_path(path, "%s/bench/heir", run_folders.build), NULL};
    int ends[2];

    run_check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "make sockets");
    pid_t pid = child_exec(argv, ends[1], -1);
    close(ends[1]);
    run_sleep_ms(idle_ms);

    uint64_t start = clock_now();
    for (int request = 0; request < 2; request++)
        run_check(send(ends[0], &byte, 1, MSG_NOSIGNAL) == 1 && recv(ends[0], &byte, 1, 0) == 1,
                  "call a bare fork");
    uint64_t ns = clock_now() - start;
    close(ends[0]);
    waitpid(pid, NULL, 0);
    return ns;
}
