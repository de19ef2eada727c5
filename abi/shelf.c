#include "abi/shelf.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

union passed {
    char bytes[CMSG_SPACE((PAGE_FILES + 1) * sizeof(int))];
    struct cmsghdr header;
};

bool mesh_shelf_open(int ends[2])
{
    /* Not datagrams, which can be sent to any address. */
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    shutdown(ends[1], SHUT_WR);
    return true;
}

/* False if there was none. This ends every loop, since only the host adds messages. */
static bool discard_one(int shelf)
{
    char byte;

    return recv(shelf, &byte, 1, MSG_DONTWAIT) > 0;
}

void mesh_shelf_close(int ends[2])
{
    if (ends[0] < 0)
        return;
    while (discard_one(ends[1]))
        continue;
    close(ends[0]);
    close(ends[1]);
    ends[0] = ends[1] = -1;
}

/* It takes only the first descriptor, which an option that adds anything would displace. */
static bool peek_finds(int shelf, const struct shelf_stock *stock)
{
    uint32_t found[PAGE_FILES + 1];
    size_t bytes = stock->count * sizeof *found;
    union passed passed = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){found, sizeof found},
                             .msg_iovlen = 1,
                             .msg_control = &passed,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t n = recvmsg(shelf, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    int fd;

    if (n < 0 || !CMSG_FIRSTHDR(&message) || passed.header.cmsg_type != SCM_RIGHTS)
        return false;
    memcpy(&fd, CMSG_DATA(&passed.header), sizeof fd);
    close(fd);
    return (size_t)n == bytes && memcmp(found, stock->names, bytes) == 0;
}

bool mesh_shelf_shows(const int ends[2], const struct shelf_stock *stock)
{
    /* Twice, since with SO_PEEK_OFF a peek moves on. */
    for (int peeks = 0; peeks < 2; peeks++)
        if (!peek_finds(ends[1], stock))
            return false;
    return true;
}

/* Discards the messages before the one with these names. After a failure there may be several. */
static bool uncover(int shelf, struct iovec names)
{
    uint32_t first[PAGE_FILES + 1];

    for (;;) {
        ssize_t n = recv(shelf, first, sizeof first, MSG_PEEK | MSG_DONTWAIT);

        if (n == (ssize_t)names.iov_len && memcmp(first, names.iov_base, names.iov_len) == 0)
            return true;
        if (n < 0 || !discard_one(shelf))
            return false;
    }
}

bool mesh_shelf_put(const int ends[2], const struct shelf_stock *stock)
{
    size_t fd_bytes = stock->count * sizeof *stock->fds;
    union passed passed = {0};
    struct iovec names = {(void *)stock->names, stock->count * sizeof *stock->names};
    struct msghdr message = {.msg_iov = &names,
                             .msg_iovlen = 1,
                             .msg_control = &passed,
                             .msg_controllen = CMSG_SPACE(fd_bytes)};

    passed.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(fd_bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&passed.header), stock->fds, fd_bytes);
    /* The new one first, so that a node never finds none. */
    return sendmsg(ends[0], &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 && uncover(ends[1], names);
}

int mesh_shelf_get(int shelf, uint32_t name)
{
    struct shelf_stock stock = {0};
    union passed passed;
    struct iovec names = {stock.names, sizeof stock.names};
    struct msghdr message = {.msg_iov = &names,
                             .msg_iovlen = 1,
                             .msg_control = &passed,
                             .msg_controllen = CMSG_LEN(sizeof stock.fds)};
    int found = -1;

    ssize_t n = recvmsg(shelf, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (n == 0)
        errno = EPIPE;
    if (n <= 0)
        return -1;
    if (CMSG_FIRSTHDR(&message) && passed.header.cmsg_type == SCM_RIGHTS)
        stock.count = (uint32_t)((passed.header.cmsg_len - CMSG_LEN(0)) / sizeof *stock.fds);
    memcpy(stock.fds, CMSG_DATA(&passed.header), stock.count * sizeof *stock.fds);
    for (uint32_t i = 0; i < stock.count; i++) {
        if (found < 0 && stock.names[i] == name)
            found = stock.fds[i];
        else
            close(stock.fds[i]);
    }
    errno = message.msg_flags & MSG_CTRUNC ? EMFILE : ENOENT;
    return found;
}
