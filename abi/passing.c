#include "abi/passing.h"

#include <string.h>
#include <sys/socket.h>

union passed {
    char bytes[CMSG_SPACE(sizeof(int))];
    struct cmsghdr header;
};

bool mesh_pass_descriptor(int socket, int fd)
{
    union passed passed = {.header = {.cmsg_len = CMSG_LEN(sizeof fd),
                                      .cmsg_level = SOL_SOCKET,
                                      .cmsg_type = SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = &passed,
                             .msg_controllen = sizeof passed};

    memcpy(CMSG_DATA(&passed.header), &fd, sizeof fd);
    return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) == 1;
}

long mesh_take_descriptor(int socket, int *fd)
{
    union passed passed;
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = &passed,
                             .msg_controllen = sizeof passed};
    ssize_t len = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);

    *fd = -1;
    if (len == 1 && CMSG_FIRSTHDR(&message))
        memcpy(fd, CMSG_DATA(&passed.header), sizeof *fd);
    return len;
}
