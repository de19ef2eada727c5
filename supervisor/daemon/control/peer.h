/*
 * Connections to the control socket: who gets in, and frames in and out. It owns them, and reports
 * through peer_events. One that breaks a rule is closed, after a reply with id 0 that says why.
 */
#ifndef CONTROL_PEER_H
#define CONTROL_PEER_H

#include "daemon/program/supervisor.h"

enum {
    PEERS_MAX_CALLERS = 1024,
    PEERS_MAX = PEERS_MAX_CALLERS + 1024,
    PEER_MAX_UNREAD_BYTES = 64 * 1024 * 1024, /* of replies */
    PEER_STALL_SECONDS = 10,                  /* with half a frame in, or replies not going out */
};

struct peer;

struct peer_events {
    void (*on_request)(struct peer *peer, const Meshpb__Request *message, const uint8_t *payload,
                       size_t payload_len);
    void (*on_close)(struct peer *peer);
};

struct peers {
    struct supervisor *supervisor;
    const struct peer_events *events;
    TAILQ_HEAD(, peer) list; /* oldest first */
    size_t count;
    uint64_t last_number, unloads_seen;
    LIST_HEAD(, request) waiting; /* request.c's */
};

struct peer {
    struct peers *peers;
    TAILQ_ENTRY(peer) link;
    uint64_t number; /* from 1 */
    int fd;
    struct frame_files passing; /* to send with the next reply */
    struct caller caller;
    bool admin;
    bool has_spoken;
    bool dropped; /* it is closed on the loop's next turn, or with a lease once it hangs up */
    ev_io reader, writer;
    ev_timer stall;
    struct buffer in, out;
    size_t out_sent;
    LIST_HEAD(, request) requests; /* these two are request.c's */
    size_t request_count;

    /* The program that it has opened. The number is 0 if there is none. */
    uint64_t program_number;
    uint32_t program_slot;
    uint64_t lease; /* the number of the channel on which it has pages, or 0 */
};

void peers_init(struct peers *peers, struct supervisor *supervisor,
                const struct peer_events *events);

/* Takes over a new connection, or refuses and closes it if there are too many. */
void peers_admit(struct peers *peers, int fd);

/* Tells a connection why it is about to be closed, if it will listen. */
void peer_refuse(int fd, Meshpb__Status status, const char *message);

/* Whether a connection may stay as a caller's, and still leave descriptors for meshadm. */
bool peers_have_room_for_caller(struct peers *peers);

/* Hangs up on the callers of programs that have been unloaded. Call it before the loop sleeps. */
void peers_follow_unloads(struct peers *peers);

/* The last step of peers_admit. It takes over the descriptor, and its booking. */
void peer_open(struct peers *peers, int fd, struct caller caller, bool admin);

/* Never closes the peer itself, so it is safe anywhere. */
void peer_send(struct peer *peer, Meshpb__Reply *reply, const void *payload, size_t len);

/* The next reply carries these descriptors. */
void peer_pass_files(struct peer *peer, struct frame_files files);

/* Records which program the connection calls. False if it has opened another already. */
bool peer_tie(struct peer *peer, const struct program *program);

#endif
