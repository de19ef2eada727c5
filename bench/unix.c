#include "bench/unix.h"

#include "bench/payload.h"
#include "bench/run.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int new_socket(const char *name, struct sockaddr_un *address)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    size_t room = sizeof address->sun_path;

    run_check(fd >= 0, "make a socket");
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if ((size_t)snprintf(address->sun_path, room, "%s/%s", run_folders.temp, name) >= room)
        run_fail("%s is too long for a socket; set TMPDIR to a shorter path", run_folders.temp);
    return fd;
}

int unix_listen(const char *name)
{
    struct sockaddr_un address;
    int fd = new_socket(name, &address);

    run_check(bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, 8) == 0,
              "listen on a socket");
    return fd;
}

int unix_connect(const char *name)
{
    struct sockaddr_un address;
    int fd = new_socket(name, &address);

    run_check(connect(fd, (struct sockaddr *)&address, sizeof address) == 0, "connect");
    return fd;
}

static pid_t ask(const char *name, uint64_t serial)
{
    uint8_t request[PAYLOAD_SMALL];
    struct answer answer;
    int fd = unix_connect(name);

    payload_write(request, sizeof request, serial);
    bool answered = send(fd, request, sizeof request, MSG_NOSIGNAL) == sizeof request &&
                    recv(fd, &answer, sizeof answer, MSG_WAITALL) == sizeof answer;
    close(fd);
    return answered ? (pid_t)answer.words[0] : 0;
}

pid_t unix_ask_pid(const char *name)
{
    return ask(name, PAYLOAD_SERIAL_PID);
}

void unix_crash(const char *name)
{
    if (ask(name, (uint64_t)PAYLOAD_SERIAL_SEGFAULT) != 0)
        run_fail("the socket server did not crash");
}
