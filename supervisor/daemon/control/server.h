/*
 * The listening socket. It hands connections to peer.c, and has their requests run by commands.c.
 * Each file here uses only those after it: server, commands, the handlers, request, peer.
 */
#ifndef CONTROL_SERVER_H
#define CONTROL_SERVER_H

#include "base/lock.h"
#include "daemon/control/peer.h"

struct server {
    const char *path;
    struct lock lock;
    int fd;
    void (*on_untied)(struct ev_loop *loop); /* NULL unless `fd` is a tie */
    ev_io listener;
    ev_timer pause;
    ev_prepare before_sleep;
    struct peers peers;
};

/* From now on clients can connect. They wait in the backlog until server_start. */
bool server_bind(struct server *server, const char *path, struct error *error);

/* In place of that, for a private supervisor: connections come over the tie. */
void server_tie(struct server *server, int tie, void (*on_untied)(struct ev_loop *));

void server_start(struct server *server, struct supervisor *supervisor);

/* Removes the socket. Connections last until the process exits. */
void server_unbind(struct server *server);

#endif
