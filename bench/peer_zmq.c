/* ZeroMQ over ipc: REQ and REP, or two DEALERs where calls overlap, which REQ forbids. */
#include "bench/child.h"
#include "bench/peer.h"
#include "bench/run.h"

#include <unistd.h>
#include <zmq.h>

static void *caller;

static void check(bool ok, const char *action)
{
    if (!ok)
        run_fail("ZeroMQ cannot %s: %s", action, zmq_strerror(zmq_errno()));
}

static void *open_socket(int type, int (*attach)(void *, const char *))
{
    char address[PATH_MAX];
    void *socket = zmq_socket(zmq_ctx_new(), type);

    run_path(address, "ipc://%s/zmq", run_folders.temp);
    check(socket != NULL && attach(socket, address) == 0, "open a socket");
    return socket;
}

/* Reads each request where ZeroMQ put it. */
static void serve(void *socket)
{
    struct answer answer;
    zmq_msg_t request;

    zmq_msg_init(&request);
    while (zmq_msg_recv(&request, socket, 0) >= 0) {
        payload_answer(zmq_msg_data(&request), zmq_msg_size(&request), &answer);
        check(zmq_send(socket, &answer, sizeof answer, 0) >= 0, "answer");
    }
}

static pid_t start(const struct work *work)
{
    pid_t pid = child_fork();

    if (pid > 0)
        return pid;
    serve(open_socket(work->pipelined ? ZMQ_DEALER : ZMQ_REP, zmq_bind));
    _exit(1);
}

static void connect_caller(const struct work *work)
{
    caller = open_socket(work->pipelined ? ZMQ_DEALER : ZMQ_REQ, zmq_connect);
}

/* Written in place, which saves zmq_send()'s copy. */
static uint64_t send_request(uint64_t serial, size_t len)
{
    zmq_msg_t request;

    check(zmq_msg_init_size(&request, len) == 0, "allocate");
    payload_write(zmq_msg_data(&request), len, serial);
    check(zmq_msg_send(&request, caller, 0) >= 0, "send");
    return 0;
}

static uint64_t receive_answer(struct answer *answer)
{
    check(zmq_recv(caller, answer, sizeof *answer, 0) == sizeof *answer, "receive a whole answer");
    return 0;
}

const struct peer peer_zmq = {.name = "ZeroMQ",
                              .start = start,
                              .connect = connect_caller,
                              .send = send_request,
                              .receive = receive_answer};
