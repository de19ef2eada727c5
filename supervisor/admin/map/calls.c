/* The two runners that use libmesh-client: one makes each input a request, and one a job item. */
#include "admin/map/runner.h"
#include "client-sdk/unexported.h"

static mesh_status open_client(struct map_runner *runner, const char *socket, struct error *error)
{
    mesh_client *client;
    mesh_status status = mesh_client_open_within(&client, socket, runner->in->name, MAP_OPEN_MS);

    if (status != MESH_CALL_OK) {
        error_set(error, "%s", mesh_client_open_error());
        return status;
    }
    runner->self = client;
    mesh_client_limit_tasks(client, runner->in->timeout_ms);
    return MESH_CALL_OK;
}

static mesh_status open_calls(struct map_runner *runner, struct error *error)
{
    mesh_status status = open_client(runner, runner->in->socket, error);

    if (status != MESH_CALL_OK ||
        (runner->request_limit = mesh_client_request_limit(runner->self)) > 0)
        return status;
    mesh_client_close(runner->self);
    error_set(error, "it takes no requests: its manifest has neither `request` nor "
                     "`request_bytes`; job items need --range");
    return MESH_CALL_FAILED;
}

static mesh_status check_range(struct invocation *in, struct error *error)
{
    mesh_status status = map_runner_ask(in, MESHPB__COMMAND__OPEN, MAP_OPEN_MS);

    if (status != MESH_CALL_OK) {
        error_set(error, "%s", admin_message(in));
        return status;
    }
    uint64_t largest = in->link.reply->route ? in->link.reply->route->largest_item : 0;
    if (largest == 0)
        error_set(error, "it takes no job items: its manifest lacks policy = \"job\"");
    else if (in->map.last > largest)
        error_set(error, "items above %u need `job_base` in its manifest", UINT32_MAX);
    else
        return MESH_CALL_OK;
    return MESH_CALL_FAILED;
}

static mesh_status open_jobs(struct map_runner *runner, struct error *error)
{
    mesh_status status = check_range(runner->in, error);

    return status == MESH_CALL_OK ? open_client(runner, runner->in->link.path, error) : status;
}

static uint64_t submit_job(struct map_runner *runner, const struct map_input *input,
                           const void *bytes, size_t len)
{
    (void)bytes, (void)len;
    return mesh_client_submit_job(runner->self, input->item);
}

static uint64_t submit_call(struct map_runner *runner, const struct map_input *input,
                            const void *bytes, size_t len)
{
    (void)input;
    return mesh_client_submit_call(runner->self, runner->in->arg, bytes, len, -1);
}

static bool next(struct map_runner *runner, int wait_ms, struct map_reply *reply)
{
    const mesh_reply *call = mesh_client_next(runner->self, wait_ms);

    if (call)
        *reply =
            (struct map_reply){.call = *call, .payload_len = mesh_client_payload_len(runner->self)};
    return call != NULL;
}

static int descriptor(struct map_runner *runner)
{
    return mesh_client_fd(runner->self);
}

static void close_client(struct map_runner *runner)
{
    mesh_client_close(runner->self);
}

const struct map_runner map_call_runner = {.open = open_calls,
                                           .room = map_runner_nodes,
                                           .submit = submit_call,
                                           .next = next,
                                           .descriptor = descriptor,
                                           .close = close_client};

const struct map_runner map_job_runner = {.open = open_jobs,
                                          .room = map_runner_nodes,
                                          .submit = submit_job,
                                          .next = next,
                                          .descriptor = descriptor,
                                          .close = close_client};
