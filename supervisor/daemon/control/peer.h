/*
 * One connection: frames in and out. A peer that breaks a rule loses its connection, and no more.
 */
#ifndef CONTROL_PEER_H
#define CONTROL_PEER_H

#include "daemon/control/server.h"
#include "proto/frame.h"

enum {
    PEER_MAX_UNREAD_BYTES = 64 * 1024 * 1024, /* of replies */
    PEER_STALL_SECONDS = 10,                  /* with half a frame in, or replies not going out */
};

struct peer {
    struct server *server;
    TAILQ_ENTRY(peer) link;
    uint64_t number; /* from 1 */
    int fd;
    struct frame_files passing; /* to send with the next reply */
    uid_t uid;
    bool admin;
    bool has_spoken;
    bool dropped; /* it is closed on the loop's next turn, or with a lease once it hangs up */
    ev_io reader, writer;
    ev_timer stall;
    struct buffer in, out;
    size_t out_sent;
    LIST_HEAD(, request) requests;
    size_t request_count;

    /* The program that it has opened. The number is 0 if there is none. */
    uint64_t program_number;
    uint32_t program_slot;
    uint64_t lease; /* the number of the channel on which it has pages, or 0 */
};

/* Takes over the descriptor, and its booking. */
void peer_open(struct server *server, int fd, uid_t uid, bool admin);

/* Never closes the peer itself, so it is safe anywhere. */
void peer_send(struct peer *peer, Meshpb__Reply *reply, const void *payload, size_t len);

/* Tells a connection why it is about to be closed, if it will listen. */
void peer_refuse(int fd, Meshpb__Status status, const char *message);

/* False if it is tied to another program. */
bool peer_tie(struct peer *peer, const struct program *program);

/*
 * Hangs up if its program has been unloaded, so that it learns afresh how to reach the next one of
 * that name. False if that must wait, because replies are still due.
 */
bool peer_untie(struct peer *peer);

/* Whether it has sent no request, counting what we have not read yet. */
bool peer_is_silent(const struct peer *peer);

/* Abandons its requests, and frees it. */
void peer_close(struct peer *peer);

#endif
