/*
 * The descriptor of mesh_client_fd: an epoll set of a socket, a timer and an eventfd.
 *
 * A futex cannot be polled, so the poller owns a thread that turns the wakes of a task page into
 * writes to the eventfd. That thread touches nothing else of the client's.
 */
#ifndef CLIENT_POLLER_H
#define CLIENT_POLLER_H

#include "abi/pages.h"

#include <pthread.h>

struct poller {
    int epoll_fd, event_fd, timer_fd;
    int socket_fd; /* the one in the epoll set, or -1 */
    uint64_t timer_at;
    struct page *bell_page; /* that the thread watches, or NULL if there is no thread */
    uint32_t rings_seen, stopping;
    bool is_wary; /* the page is a sandboxed program's */
    pthread_t thread;
};

#define POLLER_CLOSED                                                                              \
    ((struct poller){.epoll_fd = -1, .event_fd = -1, .timer_fd = -1, .socket_fd = -1})

/* It may be open already. False with errno. Closing is safe in a fork hook. */
bool mesh_poller_open(struct poller *poller);
void mesh_poller_close(struct poller *poller);

/* It watches one of each, which must be unwatched before it is closed or unmapped. */
bool mesh_poller_watch_socket(struct poller *poller, int fd);
bool mesh_poller_watch_page(struct poller *poller, struct page *bell_page, bool is_wary);
void mesh_poller_unwatch_socket(struct poller *poller);
void mesh_poller_unwatch_page(struct poller *poller);

/* These make the descriptor readable: now, by a given time, and no longer. */
void mesh_poller_wake(struct poller *poller);
void mesh_poller_wake_by(struct poller *poller, uint64_t when);
void mesh_poller_clear(struct poller *poller);

#endif
