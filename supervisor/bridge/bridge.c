#include "bridge/bridge.h"

#include <string.h>

bool bridge_exports(const struct bridge *bridge, const char *name)
{
    for (size_t i = 0; i < bridge->export_count; i++)
        if (strcmp(bridge->exports[i], name) == 0)
            return true;
    return false;
}

bool bridge_is_connected(const struct bridge *bridge)
{
    return natsConnection_Status(bridge->nats) == NATS_CONN_STATUS_CONNECTED;
}
