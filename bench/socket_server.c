/*
 * The worker's equal on a bare Unix socket, and the service that runit runs. Its standard input is
 * the listening socket, as under inetd. Its argument is the size of a request; the default is
 * small.
 */
#include "bench/payload.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static void answer_one(const uint8_t *request, size_t len, struct answer *answer)
{
    uint64_t serial;

    memcpy(&serial, request, sizeof serial);
    if (serial == (uint64_t)PAYLOAD_SERIAL_SEGFAULT)
        payload_segfault();
    if (serial == PAYLOAD_SERIAL_PID)
        *answer = (struct answer){{(uint64_t)getpid()}};
    else
        payload_answer(request, len, answer);
}

/* One read takes all the requests that wait, and one write answers them. Ends with the caller. */
static void serve(int fd, size_t len)
{
    static uint8_t in[PAYLOAD_LARGE];
    static struct answer out[PAYLOAD_LARGE / PAYLOAD_SMALL];
    size_t held = 0;
    ssize_t got;

    while ((got = recv(fd, in + held, sizeof in - held, 0)) > 0) {
        held += (size_t)got;
        size_t count = held / len;
        size_t bytes = count * sizeof out[0];

        if (count == 0)
            continue;
        for (size_t i = 0; i < count; i++)
            answer_one(in + i * len, len, &out[i]);
        if (send(fd, out, bytes, MSG_NOSIGNAL) != (ssize_t)bytes)
            return;
        held -= count * len;
        memmove(in, in + count * len, held);
    }
}

int main(int argc, char **argv)
{
    size_t len = argc > 1 ? strtoul(argv[1], NULL, 10) : PAYLOAD_SMALL;
    int fd;

    if (len == 0 || len > PAYLOAD_LARGE || len % PAYLOAD_SMALL != 0)
        return 2;
    while ((fd = accept(STDIN_FILENO, NULL, NULL)) >= 0) {
        serve(fd, len);
        close(fd);
    }
    return 1;
}
