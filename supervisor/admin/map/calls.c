/* The runner that makes each input a request, through libmesh-client. */
#include "admin/map/runner.h"

static mesh_status open_calls(struct map_runner *runner, struct error *error)
{
    mesh_client *client;
    mesh_status status =
        mesh_client_open_within(&client, runner->in->socket, runner->in->name, MAP_OPEN_MS);

    if (status != MESH_CALL_OK) {
        error_set(error, "%s", mesh_client_open_error());
        return status;
    }
    runner->self = client;
    mesh_client_limit_tasks(client, runner->in->timeout_ms);
    if ((runner->request_limit = mesh_client_request_limit(client)) > 0)
        return MESH_CALL_OK;
    mesh_client_close(client);
    error_set(error, "it takes no requests: its manifest has neither `request` nor "
                     "`request_bytes`; job items need --range");
    return MESH_CALL_FAILED;
}

static uint64_t submit(struct map_runner *runner, const struct map_input *input, const void *bytes,
                       size_t len)
{
    (void)input;
    return mesh_client_submit_call(runner->self, runner->in->arg, bytes, len, -1);
}

static bool next(struct map_runner *runner, int wait_ms, struct map_reply *reply)
{
    const mesh_reply *call = mesh_client_next(runner->self, wait_ms);

    if (call)
        *reply = (struct map_reply){.call = *call};
    return call != NULL;
}

static int descriptor(struct map_runner *runner)
{
    return mesh_client_fd(runner->self);
}

static void close_calls(struct map_runner *runner)
{
    mesh_client_close(runner->self);
}

const struct map_runner map_call_runner = {.open = open_calls,
                                           .room = map_runner_nodes,
                                           .submit = submit,
                                           .next = next,
                                           .descriptor = descriptor,
                                           .close = close_calls};
