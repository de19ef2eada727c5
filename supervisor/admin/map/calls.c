/* The runner for a supervisor on this machine. Each input is a request, or a job item. */
#include "admin/map/runner.h"
#include "client-sdk/unexported.h"

enum {
    STATUS_MS = 1000
};

mesh_status map_runner_ask(struct invocation *in, Meshpb__Command command, int32_t timeout_ms)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.command = command;
    return admin_ask(in, &request, NULL, 0, clock_after_ms(timeout_ms));
}

/* The program's nodes. If that fails it is 1, and a call will tell what is wrong. */
static size_t room(struct map_runner *runner)
{
    struct invocation *in = runner->in;

    if (map_runner_ask(in, MESHPB__COMMAND__STATUS, STATUS_MS) != MESH_CALL_OK ||
        in->link.reply->n_programs != 1)
        return 1;
    return in->link.reply->programs[0]->nodes;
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

static mesh_status open_client(struct map_runner *runner, struct error *error)
{
    struct invocation *in = runner->in;
    mesh_status status = in->map.range ? check_range(in, error) : MESH_CALL_OK;
    mesh_client *client;

    if (status != MESH_CALL_OK)
        return status;
    status = in->map.has_command
                 ? mesh_client_open_for_pool(&client, in->private)
                 : mesh_client_open_within(&client, in->socket, in->folder ? in->folder : in->name,
                                           MAP_OPEN_MS);
    if (status != MESH_CALL_OK) {
        error_set(error, "%s", mesh_client_open_error());
        return status;
    }
    runner->self = client;
    mesh_client_yield(client);
    mesh_client_limit_tasks(client, in->timeout_ms);
    if (in->map.range || (runner->request_limit = mesh_client_request_limit(client)) > 0)
        return MESH_CALL_OK;
    mesh_client_close(client);
    error_set(error, "it takes no requests: its manifest has neither `request` nor "
                     "`request_bytes`; job items need --range");
    return MESH_CALL_FAILED;
}

static uint64_t submit(struct map_runner *runner, const struct map_input *input, const void *bytes,
                       size_t len)
{
    const struct invocation *in = runner->in;

    if (input->is_item)
        return mesh_client_submit_job(runner->self, input->item);
    return (in->map.out_dir ? mesh_client_submit_stream
                            : mesh_client_submit_call)(runner->self, in->arg, bytes, len, -1);
}

static void cancel(struct map_runner *runner, uint64_t id)
{
    mesh_client_cancel(runner->self, id);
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

const struct map_runner map_local_runner = {.open = open_client,
                                            .room = room,
                                            .submit = submit,
                                            .next = next,
                                            .cancel = cancel,
                                            .descriptor = descriptor,
                                            .close = close_client};
