/* The runner that sends each input as a job item, over a link of its own. */
#include "admin/map/runner.h"
#include "remote/job.h"

#include <stdlib.h>
#include <string.h>

struct jobs {
    struct link link;
    uint64_t ids[MAP_MAX_FLIGHTS]; /* that have no reply yet, oldest first */
    size_t count;
    uint64_t unsent_from; /* the first id that never left, or 0 */
};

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

static void close_jobs(struct map_runner *runner)
{
    struct jobs *jobs = runner->self;

    mesh_link_close(&jobs->link);
    free(jobs);
}

static mesh_status open_jobs(struct map_runner *runner, struct error *error)
{
    mesh_status status = check_range(runner->in, error);

    if (status != MESH_CALL_OK)
        return status;
    struct jobs *jobs = runner->self = malloc(sizeof *jobs);
    if (!jobs) {
        error_set(error, "out of memory");
        return MESH_CALL_FAILED;
    }
    *jobs = (struct jobs){.link = LINK_CLOSED};
    status = (mesh_status)mesh_link_open(&jobs->link, runner->in->link.path,
                                         clock_after_ms(MAP_OPEN_MS));
    if (status != MESH_CALL_OK) {
        error_set(error, "%s", jobs->link.error);
        close_jobs(runner);
    }
    return status;
}

static uint64_t submit(struct map_runner *runner, const struct map_input *input, const void *bytes,
                       size_t len)
{
    struct jobs *jobs = runner->self;

    (void)bytes, (void)len;
    if (jobs->count == MAP_MAX_FLIGHTS)
        return 0;
    if (!remote_job_send(&jobs->link, runner->in->name, input->item, runner->in->timeout_ms) &&
        jobs->unsent_from == 0)
        jobs->unsent_from = jobs->link.last_id;
    return jobs->ids[jobs->count++] = jobs->link.last_id;
}

static void forget(struct jobs *jobs, uint64_t id)
{
    for (size_t i = 0; i < jobs->count; i++)
        if (jobs->ids[i] == id)
            memmove(jobs->ids + i, jobs->ids + i + 1, (--jobs->count - i) * sizeof id);
}

static struct map_reply oldest_is_lost(const struct jobs *jobs)
{
    bool left = jobs->unsent_from == 0 || jobs->ids[0] < jobs->unsent_from;

    return (struct map_reply){.call = {.id = jobs->ids[0],
                                       .status = MESH_CALL_DISCONNECTED,
                                       .started = left && jobs->link.sent,
                                       .message = jobs->link.error}};
}

static bool next(struct map_runner *runner, int wait_ms, struct map_reply *reply)
{
    struct jobs *jobs = runner->self;

    if (jobs->count == 0)
        return false;
    if (mesh_link_receive(&jobs->link, clock_after_ms(jobs->link.broken ? 0 : wait_ms)) ==
        MESHPB__STATUS__OK)
        *reply = (struct map_reply){.call = remote_job_verdict(&jobs->link),
                                    .payload = jobs->link.payload,
                                    .payload_len = jobs->link.payload_len};
    else if (jobs->link.broken)
        *reply = oldest_is_lost(jobs);
    else
        return false;
    forget(jobs, reply->call.id);
    return true;
}

static int descriptor(struct map_runner *runner)
{
    return ((struct jobs *)runner->self)->link.fd;
}

const struct map_runner map_job_runner = {.open = open_jobs,
                                          .room = map_runner_nodes,
                                          .submit = submit,
                                          .next = next,
                                          .descriptor = descriptor,
                                          .close = close_jobs};
