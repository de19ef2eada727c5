#include "daemon/calls/death.h"

bool death_took(const struct death *death, int node)
{
    return node < 0 || (uint32_t)node - death->first_node < death->node_count;
}

static bool is_blamed(const struct death *death, uint32_t node)
{
    return death->blamed[node / 64] >> node % 64 & 1;
}

bool death_blames(const struct death *death, int node, bool overdue)
{
    if (death->blame != BLAME_NODES)
        return death->blame == BLAME_ANYONE || (death->blame == BLAME_OVERDUE && overdue);
    if (node < 0 || is_blamed(death, (uint32_t)node))
        return true;
    for (uint32_t i = 0; i < death->node_count; i++)
        if (is_blamed(death, death->first_node + i))
            return false;
    return true; /* the culprit is unknown */
}

bool death_allows_retry(const struct death *death, bool blamed, uint32_t *tries)
{
    if (!blamed)
        return death->retries > 0;
    return (*tries)++ < death->retries;
}

struct verdict death_verdict(const struct death *death, bool blamed)
{
    return (struct verdict){
        .status = blamed && death->blame != BLAME_ANYONE ? MESHPB__STATUS__CRASHED
                                                         : MESHPB__STATUS__INTERRUPTED,
        .started = true,
        .message = death->message,
        .crash = death->crash,
    };
}
