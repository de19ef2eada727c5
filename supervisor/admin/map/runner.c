#include "admin/map/runner.h"

#include <string.h>

enum {
    STATUS_MS = 1000
};

mesh_status map_runner_ask(struct invocation *in, Meshpb__Command command, int32_t timeout_ms)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    Meshpb__Status status = MESHPB__STATUS__OK;
    uint64_t deadline = clock_after_ms(timeout_ms);

    request.command = command;
    request.name = (char *)in->name;
    if (in->link.fd < 0 || in->link.broken)
        status = mesh_link_open(&in->link, in->socket, deadline);
    if (status == MESHPB__STATUS__OK)
        status = mesh_link_ask(&in->link, &request, NULL, 0, deadline);
    return (mesh_status)(status == MESHPB__STATUS__OK ? in->link.reply->status : status);
}

size_t map_runner_nodes(struct invocation *in)
{
    if (map_runner_ask(in, MESHPB__COMMAND__STATUS, STATUS_MS) != MESH_CALL_OK ||
        in->link.reply->n_programs != 1)
        return 1;

    const Meshpb__Program *program = in->link.reply->programs[0];
    if (strcmp(program->state, "starting") == 0)
        return 0;
    return program->online > 0 ? program->online : 1;
}
