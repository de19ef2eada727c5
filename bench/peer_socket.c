/* A bare Unix stream socket: blocking, with no framing, and one send for each call. */
#include "bench/child.h"
#include "bench/peer.h"
#include "bench/run.h"
#include "bench/unix.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static int fd;

static pid_t start(const struct work *work)
{
    char server[PATH_MAX], len[24];
    int listener = unix_listen("socket");

    snprintf(len, sizeof len, "%zu", work->len);
    const char *argv[] = {run_path(server, "%s/bench/socket-server", run_folders.build), len, NULL};
    pid_t pid = child_exec(argv, listener, -1);
    close(listener);
    return pid;
}

static void connect_caller(const struct work *work)
{
    (void)work;
    fd = unix_connect("socket");
}

static uint64_t send_request(uint64_t serial, size_t len)
{
    static uint8_t request[PAYLOAD_LARGE];

    payload_write(request, len, serial);
    run_check(send(fd, request, len, MSG_NOSIGNAL) == (ssize_t)len, "send on the socket");
    return 0;
}

/* One read takes all the answers that wait. */
static uint64_t receive_answer(struct answer *answer)
{
    static uint8_t in[PEER_MAX_IN_FLIGHT * sizeof *answer];
    static size_t next, end;

    while (end - next < sizeof *answer) {
        memmove(in, in + next, end - next);
        end -= next;
        next = 0;
        ssize_t got = recv(fd, in + end, sizeof in - end, 0);
        if (got <= 0)
            run_fail("the socket's server went away");
        end += (size_t)got;
    }
    memcpy(answer, in + next, sizeof *answer);
    next += sizeof *answer;
    return 0;
}

const struct peer peer_socket = {.name = "Unix socket",
                                 .start = start,
                                 .connect = connect_caller,
                                 .send = send_request,
                                 .receive = receive_answer};
