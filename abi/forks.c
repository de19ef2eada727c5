#include "abi/forks.h"

#include <errno.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union passed {
    char bytes[CMSG_SPACE(FORK_FILES * sizeof(int))];
    struct cmsghdr header;
};

/* The numbers in `fds` travel too, and say which are there. */
bool mesh_fork_ask(int socket, const struct fork_request *request)
{
    union passed passed = {0};
    struct iovec words = {(void *)request,
                          offsetof(struct fork_request, home) + strlen(request->home) + 1};
    size_t fd_bytes = 0;

    for (int i = 0; i < FORK_FILES; i++) {
        if (request->fds[i] >= 0) {
            memcpy(CMSG_DATA(&passed.header) + fd_bytes, &request->fds[i], sizeof(int));
            fd_bytes += sizeof(int);
        }
    }
    passed.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(fd_bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    struct msghdr message = {.msg_iov = &words,
                             .msg_iovlen = 1,
                             .msg_control = &passed,
                             .msg_controllen = CMSG_SPACE(fd_bytes)};
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

enum fork_news mesh_fork_await(int socket, struct fork_request *request)
{
    union passed passed;
    struct iovec words = {request, sizeof *request};
    struct msghdr message = {.msg_iov = &words,
                             .msg_iovlen = 1,
                             .msg_control = &passed,
                             .msg_controllen = CMSG_LEN(sizeof request->fds)};
    ssize_t n = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));

    if (n <= 0)
        return FORK_HUNG_UP;
    if (message.msg_flags & MSG_CTRUNC)
        return FORK_GARBLED;
    if (!CMSG_FIRSTHDR(&message))
        return FORK_EXIT;
    for (size_t i = 0, taken = 0; i < FORK_FILES; i++)
        if (request->fds[i] >= 0)
            memcpy(&request->fds[i], CMSG_DATA(&passed.header) + sizeof(int) * taken++,
                   sizeof(int));
    return FORK_ASKED;
}
