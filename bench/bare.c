#include "bench/bare.h"

#include "bench/child.h"
#include "bench/payload.h"
#include "bench/run.h"
#include "bench/unix.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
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
