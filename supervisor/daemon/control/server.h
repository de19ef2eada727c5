/* The control socket: making it, and deciding who gets in. */
#ifndef CONTROL_SERVER_H
#define CONTROL_SERVER_H

#include "base/lock.h"
#include "daemon/program/supervisor.h"

enum {
    SERVER_MAX_CALLERS = 1024,
    SERVER_MAX_PEERS = SERVER_MAX_CALLERS + 1024
};

struct server {
    struct supervisor *supervisor;
    const char *path;
    struct lock lock;
    int fd;
    ev_io listener;
    ev_timer pause;
    TAILQ_HEAD(, peer) peers; /* oldest first */
    size_t peer_count;
    uint64_t peers_ever, unloads_seen;

    ev_prepare before_sleep;
    LIST_HEAD(, request) waiting;
};

/* From now on clients can connect. They wait in the backlog until server_start. */
bool server_bind(struct server *server, const char *path, struct error *error);

void server_start(struct server *server, struct supervisor *supervisor);

/* Whether a connection may stay as a caller's, and still leave descriptors for meshadm. */
bool server_has_room_for_caller(struct server *server);

/* Removes the socket. Connections last until the process exits. */
void server_unbind(struct server *server);

#endif
