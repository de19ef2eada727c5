/*
 * The client's insides.
 *
 * A call goes one of two ways. A *direct* one is written on a task page, which a session has
 * leased. Any other is *relayed* by the supervisor, over the client's own link.
 *
 * Names start with mesh_ because static linking puts them beside the program's own.
 */
#ifndef CLIENT_INTERNAL_H
#define CLIENT_INTERNAL_H

#include "abi/areas.h"
#include "abi/pages.h"
#include "abi/spin.h"
#include "proto/link.h"

#include <mesh/client.h>
#include <pthread.h>
#include <sys/queue.h>

enum {
    LONGEST_NAME = 64,
    /* Beside the submitted ones: a call that waits, and a reply or a reservation that is held. */
    CLIENT_SLOTS = MESH_CLIENT_MAX_CALLS + 2,
};

/* Never a verdict: an upgrade has changed the way to the program, and the call is sent again. */
#define CALL_MOVED ((mesh_status)MESHPB__STATUS__MOVED)

struct leased_page {
    struct session *session;
    struct page *page;
    uint32_t index;
    uint8_t *area;     /* mapped on first use */
    uint64_t large_at; /* when it last carried a large payload; 0 once that memory is given back */
};

/*
 * A mapped page file, and the connection that its pages are leased to. It lasts as long as any page
 * is out, since closing the connection would give that page to someone else.
 */
struct session {
    LIST_ENTRY(session) link_in_client;
    struct link link;
    int fd;
    struct page_file *file;
    struct bell_file *bells;
    struct task_limits limits;
    bool same_clock;
    bool retired;   /* it gets no more calls */
    bool inherited; /* through fork, so its pages are the parent's */
    uint64_t seeds;
    uint64_t alive_at;   /* when the supervisor was last known to be there */
    uint64_t late_lease; /* the id of a request for pages that timed out unanswered, or 0 */

    struct leased_page pages[CLIENT_SLOTS], *spare[CLIENT_SLOTS];
    size_t page_count, spare_count;
};

/* What the user asked for. */
struct order {
    bool is_request;
    uint32_t op, arg;
    const void *bytes;
    size_t len;
    uint64_t deadline;
    uint32_t limit_ms; /* for its task, or 0 */
    uint32_t tries;    /* that it had used when it last moved */
};

struct call {
    TAILQ_ENTRY(call) link;
    struct call_list *list; /* the one that it is in */
    mesh_reply reply;
    void *owned;        /* what the reply points to, unless that is a page or a constant */
    struct order order; /* its bytes are in its page, or once it has moved in `owned` */
    uint32_t moves;
    bool started_before; /* it moved after a try that crashed */
    bool has_asked_way;  /* since it last moved. While it waits to hear, it counts as relayed */

    struct leased_page *page; /* direct */
    uint32_t number;
    uint64_t nudge_at, nudge_gap;

    uint64_t request_id; /* relayed */
};

TAILQ_HEAD(call_list, call);

/* What makes a client pollable. It is made on demand. */
struct poller {
    int epoll_fd, event_fd, timer_fd;
    int link_fd; /* the one in the epoll set, or -1 */
    uint64_t timer_at;
    struct page *bell_page; /* that the thread watches, or NULL if there is no thread */
    uint32_t rings_seen, stopping;
    pthread_t thread;
};

struct mesh_client {
    LIST_ENTRY(mesh_client) link_in_process;
    bool forked;  /* this is the child's copy, and has not been put in order yet */
    char *socket; /* where the first connection went, so that we never change supervisor */
    char program[LONGEST_NAME + 1];

    struct link link;
    size_t unfinished_bytes;   /* of a reply, when we last looked */
    uint64_t unfinished_until; /* when we stop expecting the rest */
    size_t request_limit;
    uint32_t limit_ms;
    bool direct_tasks, direct_requests;
    bool has_cancelled;      /* so a reply that nobody wants may be on its way over the link */
    struct session *session; /* the one that is not retired, or NULL */
    LIST_HEAD(, session) sessions;

    struct call_list unused, direct, relayed, moved, ended;
    struct call *given; /* whose reply the user has */
    size_t slots_made, submitted;
    uint64_t last_id;

    struct leased_page *reserved_page;
    uint8_t *reserved; /* in that page, or else from malloc */
    size_t reserved_len;

    uint64_t now;        /* the last reading of the clock */
    uint64_t next_chore; /* the earliest deadline, nudge or check on the supervisor */
    bool woke_a_node;    /* for the latest call */
    struct mesh_spin spin;
    struct poller poller;

    struct call slots[CLIENT_SLOTS];
};

/* call.c: a call's slot. */
void mesh_call_move(struct call *call, struct call_list *list);
void mesh_call_end(mesh_client *client, struct call *call, mesh_status status, bool started,
                   const char *format, ...) __attribute__((format(printf, 5, 6)));
void mesh_call_recycle(mesh_client *client, struct call *call);

/* route.c: the choice of a path. Each public function ends with no call left in `moved`. */
mesh_status mesh_route_find(mesh_client *client, const struct order *order);
void mesh_route_send(mesh_client *client, struct call *call);
void mesh_route_resend_moved(mesh_client *client);

/* relay.c: the client's own link. The first connects if need be, and learns the route. */
mesh_status mesh_relay_connect(mesh_client *client, uint64_t deadline);
void mesh_relay_learn(mesh_client *client, const Meshpb__Route *route);
void mesh_relay_start(mesh_client *client, struct call *call);
bool mesh_relay_ask_way(mesh_client *client, struct call *call); /* false if it cannot connect */
void mesh_relay_receive(mesh_client *client, uint64_t until);
void mesh_relay_chores(mesh_client *client);
void mesh_relay_cancel(mesh_client *client, const struct call *call);
void mesh_relay_close(mesh_client *client, mesh_status status, const char *why);

/* session.c: leases and mappings. A failure leaves its message in client->link.error. */
mesh_status mesh_session_open(mesh_client *client, uint64_t deadline);
mesh_status mesh_session_take(mesh_client *client, uint64_t deadline, struct leased_page **page);
struct leased_page *mesh_session_take_spare(mesh_client *client); /* without asking for more */
uint8_t *mesh_session_request_room(struct leased_page *leased, size_t len);
bool mesh_session_map_area(struct leased_page *leased);
void mesh_session_put(struct leased_page *leased);
void mesh_session_retire(mesh_client *client);

/* direct.c: calls on pages. */
void mesh_direct_start(mesh_client *client, struct call *call);
bool mesh_direct_has_ended(const struct call *call);
void mesh_direct_collect(mesh_client *client, struct call *call);
void mesh_direct_check_session(mesh_client *client);
void mesh_direct_chores(mesh_client *client);
void mesh_direct_give_up(mesh_client *client, struct call *call, mesh_status status,
                         const char *why);

/* wait.c. Returns `wanted`, or any call if that is NULL, once it has ended; NULL after wait_ms. */
struct call *mesh_wait(mesh_client *client, struct call *wanted, int wait_ms);
void mesh_wait_chores(mesh_client *client);

/* poller.c */
#define POLLER_CLOSED                                                                              \
    ((struct poller){.epoll_fd = -1, .event_fd = -1, .timer_fd = -1, .link_fd = -1})
bool mesh_poller_open(mesh_client *client);
void mesh_poller_clear(struct poller *poller);
void mesh_poller_arm(mesh_client *client);
void mesh_poller_forget_link(struct poller *poller);
void mesh_poller_stop_thread(struct poller *poller);
void mesh_poller_close(struct poller *poller);

/* fork.c. The lock guards the list of clients, and each one's list of sessions. */
void mesh_fork_lock(void);
void mesh_fork_unlock(void);
void mesh_fork_watch(mesh_client *client);
void mesh_fork_unwatch(mesh_client *client);
void mesh_fork_recover(mesh_client *client);

#endif
