#include "admin/map/runner.h"

enum {
    STATUS_MS = 1000
};

mesh_status map_runner_ask(struct invocation *in, Meshpb__Command command, int32_t timeout_ms)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.command = command;
    return admin_ask(in, &request, NULL, 0, clock_after_ms(timeout_ms));
}

size_t map_runner_nodes(struct map_runner *runner)
{
    struct invocation *in = runner->in;

    if (map_runner_ask(in, MESHPB__COMMAND__STATUS, STATUS_MS) != MESH_CALL_OK ||
        in->link.reply->n_programs != 1)
        return 1;
    return in->link.reply->programs[0]->nodes;
}
