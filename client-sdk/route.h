/*
 * Where a program is, and which of its calls may go direct. Both transports hear this from the
 * supervisor and report it here, and the router chooses by it.
 */
#ifndef CLIENT_ROUTE_H
#define CLIENT_ROUTE_H

#include "abi/task_file.h"
#include "client-sdk/private.h"

#include <mesh/abi/ops.h>

enum {
    ROUTE_LONGEST_NAME = 64
};

struct route {
    char *socket; /* where the first connection went, so that we never change supervisor */
    struct private_supervisor *private; /* or NULL. It is held, and then `socket` is empty */
    char program[ROUTE_LONGEST_NAME + 1];
    size_t request_limit;
    bool direct_tasks, direct_requests;
    bool is_leased;
};

static inline Meshpb__Status route_connect(const struct route *route, struct link *link,
                                           uint64_t deadline)
{
    return route->private ? mesh_private_connect(route->private, link)
                          : mesh_link_open(link, route->socket, deadline);
}

static inline void route_learn(struct route *route, const Meshpb__Route *news)
{
    if (!news)
        return;
    bool understood = news->task_file_version == TASK_FILE_VERSION;
    route->request_limit = news->request_limit;
    route->direct_tasks = news->direct_tasks && understood;
    if (!route->is_leased)
        route->direct_requests = news->direct_requests && understood;
}

/* While pages are leased, their file decides how requests go: a reply may be older than it. */
static inline void route_set_leased(struct route *route, bool is_leased)
{
    route->is_leased = is_leased;
}

/* Only the supervisor may touch a window or a job's records, or explain why an op is refused. */
static inline bool route_is_direct(const struct route *route, uint32_t op)
{
    if (op == MESH_OP_REQ)
        return route->direct_requests;
    return route->direct_tasks && op != MESH_OP_INIT && op != MESH_OP_JOB;
}

#endif
