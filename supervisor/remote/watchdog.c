#include "remote/watchdog.h"

#include "abi/clock.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define DESCRIPTORS "/proc/self/fd"
#define LOOK_NS     (500 * NS_PER_MS)

enum {
    /* That the kernel may hold. With more, a ping would wait too long behind it on a slow link. */
    UNSENT_BYTES = 256 << 10
};

static atomic_uint hang_ups;

/* libnats does not tell its sockets, but nothing else here has one that resets when it is closed.
 */
static bool is_of_libnats(int fd)
{
    struct linger linger;

    return getsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, &(socklen_t){sizeof linger}) == 0 &&
           linger.l_onoff && linger.l_linger == 0;
}

/* It visits a copy of each, since libnats may close one, and its number be used again. */
static void visit_sockets(void (*visit)(int fd, int argument), int argument)
{
    DIR *listing = opendir(DESCRIPTORS);

    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        int copy = fd > STDERR_FILENO && is_of_libnats(fd) ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;

        if (copy < 0)
            continue;
        if (is_of_libnats(copy))
            visit(copy, argument);
        close(copy);
    }
    if (listing)
        closedir(listing);
}

static int port_of(int fd)
{
    struct sockaddr_storage address;
    socklen_t len = sizeof address;
    char port[NI_MAXSERV];

    if (getsockname(fd, (struct sockaddr *)&address, &len) < 0 ||
        getnameinfo((struct sockaddr *)&address, len, NULL, 0, port, sizeof port, NI_NUMERICSERV))
        return -1;
    return (int)strtol(port, NULL, 10);
}

/* The limit also marks the socket as signed in, and unlike a record of ours cannot outlive it. */
static void limit_unsent(int fd, int port)
{
    if (port_of(fd) == port)
        setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){UNSENT_BYTES}, sizeof(int));
}

static bool is_signing_in(int fd)
{
    int limit;

    return getsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &limit, &(socklen_t){sizeof limit}) ==
               0 &&
           limit != UNSENT_BYTES;
}

static bool has_unsent(int fd)
{
    int bytes;

    return ioctl(fd, SIOCOUTQNSD, &bytes) == 0 && bytes > 0;
}

static void hang_up_if_stalled(int fd, int stall_ms)
{
    struct tcp_info info;

    if ((is_signing_in(fd) || has_unsent(fd)) &&
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 &&
        (info.tcpi_state == TCP_ESTABLISHED || info.tcpi_state == TCP_CLOSE_WAIT) &&
        info.tcpi_last_data_sent >= (uint32_t)stall_ms) {
        hang_ups++;
        shutdown(fd, SHUT_RDWR);
    }
}

static void *watch_for_ever(void *unused)
{
    for (;;) {
        clock_sleep(LOOK_NS);
        visit_sockets(hang_up_if_stalled, WATCHDOG_STALL_MS);
    }
    return unused;
}

bool watchdog_start(struct error *error)
{
    static bool is_started;
    pthread_t thread;

    if (is_started)
        return true;
    if (access(DESCRIPTORS, R_OK) < 0)
        return error_errno(error, "cannot read " DESCRIPTORS);
    if ((errno = pthread_create(&thread, NULL, watch_for_ever, NULL)) != 0)
        return error_errno(error, "cannot start a thread");
    pthread_detach(thread);
    is_started = true;
    return true;
}

void watchdog_note_sign_in(natsConnection *nats)
{
    char *address = NULL;
    int port;

    /* It may have been lost since, and be signing in again. */
    if (natsConnection_GetLocalIPAndPort(nats, &address, &port) == NATS_OK &&
        natsConnection_Status(nats) == NATS_CONN_STATUS_CONNECTED)
        visit_sockets(limit_unsent, port);
    free(address);
}

unsigned watchdog_hang_ups(void)
{
    return hang_ups;
}
