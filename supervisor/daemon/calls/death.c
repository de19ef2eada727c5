#include "daemon/calls/death.h"

bool death_took(const struct death *death, int node)
{
    return node < 0 || (uint32_t)node - death->first_node < death->node_count;
}

static bool is_blamed(const struct death *death, uint32_t node)
{
    return death->blamed[node / 64] >> node % 64 & 1;
}

bool death_blames(const struct death *death, int node)
{
    if (death->blameless)
        return false;
    if (node < 0 || is_blamed(death, (uint32_t)node))
        return true;
    for (uint32_t i = 0; i < death->node_count; i++)
        if (is_blamed(death, death->first_node + i))
            return false;
    return true; /* the culprit is unknown */
}

struct verdict death_verdict(const struct death *death, int node)
{
    return (struct verdict){
        .status = death_blames(death, node) ? MESHPB__STATUS__CRASHED : MESHPB__STATUS__INTERRUPTED,
        .started = true,
        .message = death->message,
        .crash = death->crash,
    };
}
