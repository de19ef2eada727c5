#include "bridge/batch_runner.h"

#include "base/hash.h"
#include "bridge/batch_queue.h"
#include "client-sdk/unexported.h"
#include "proto/link.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define IGNORE_NS NS_PER_S
#define PAUSE_NS  (100 * NS_PER_MS) /* so that another machine gets what we gave back */

enum {
    OPEN_MS = 2000,
    EXPIRE_MS = 500,
    CLAIM_MS = BATCH_LOST_MS - 2 * BATCH_PROGRESS_MS
};

static const mesh_reply not_run = {.status = MESH_CALL_NOT_RUNNING, .message = "it was given back"};
static const mesh_reply timed_out = {.status = MESH_CALL_TIMED_OUT,
                                     .started = true,
                                     .message = "timed out, and its task is being ended"};

/* The batch hears first. If only the queue did, the item would be sent and run again. */
static void conclude(struct batch_runner *runner, const mesh_reply *reply, size_t payload_len)
{
    bridge_send_verdict(runner->bridge, runner->reply_to, reply,
                        (struct verdict_counts){.payload_len = payload_len});
    runner->was_given_back = batch_goes_back(reply);
    batch_queue_answer(runner->bridge, runner->item,
                       runner->was_given_back ? QUEUE_GIVE_BACK : QUEUE_DONE);
}

/* A crash's id is of no use without its machine. */
static void conclude_call(struct batch_runner *runner, mesh_reply reply)
{
    char host[HOST_NAME_MAX + 1], message[1024];

    if (reply.crash_id != 0 && gethostname(host, sizeof host) == 0) {
        snprintf(message, sizeof message, "on %s: %s", host, reply.message);
        reply.message = message;
    }
    conclude(runner, &reply, mesh_client_payload_len(runner->client));
}

static uint64_t batch_of(const natsMsg *item)
{
    const char *subject = natsMsg_GetSubject(item), *id = strrchr(subject, '.');
    uint64_t hash = HASH_START;

    hash_mix(&hash, subject, id ? (size_t)(id - subject) : 0);
    return hash;
}

/*
 * A batch that is paused, or whose host is lost, must not cost us the whole wait for each of its
 * items. They are dropped, and it sends them again if it comes back. One such batch is remembered.
 */
static void ignore_batch(struct batch_runner *runner)
{
    runner->silent_batch = batch_of(runner->item);
    runner->silent_until = clock_now() + IGNORE_NS;
    /* It may yet grant the claim. */
    bridge_send_verdict(runner->bridge, runner->reply_to, &not_run, (struct verdict_counts){0});
}

/* If it is not to run, this has told the queue. */
static bool claim(struct batch_runner *runner)
{
    natsMsg *answer = NULL;

    if ((clock_now() >= runner->silent_until || batch_of(runner->item) != runner->silent_batch) &&
        natsConnection_RequestString(&answer, runner->bridge->claims.nats, runner->reply_to,
                                     BATCH_CLAIM, CLAIM_MS) == NATS_TIMEOUT)
        ignore_batch(runner);
    bool may_run = answer && batch_says(answer, BATCH_RUN);
    if (!may_run)
        batch_queue_answer(runner->bridge, runner->item,
                           answer && batch_says(answer, BATCH_WAIT) ? QUEUE_PUT_OFF : QUEUE_DONE);
    natsMsg_Destroy(answer);
    return may_run;
}

static bool refuse(struct batch_runner *runner, mesh_status status, const char *why)
{
    conclude(runner, &(mesh_reply){.status = status, .message = why}, 0);
    return false;
}

static bool begin_call(struct batch_runner *runner)
{
    struct remote_params params;
    struct error error;
    const char *unused;
    uint64_t job = 0;

    if (!remote_get_params(runner->item, &params, &error) || params.is_task ||
        !remote_get_number(runner->item, BATCH_JOB_ITEM, UINT64_MAX, &job))
        return refuse(runner, MESH_CALL_FAILED, "its headers are malformed");
    if (!runner->client && mesh_client_open_within(&runner->client, runner->bridge->socket,
                                                   runner->program, OPEN_MS) != MESH_CALL_OK)
        return refuse(runner, MESH_CALL_DISCONNECTED, mesh_client_open_error());
    mesh_client_yield(runner->client);
    mesh_client_limit_tasks(runner->client, params.timeout_ms);
    if (natsMsgHeader_Get(runner->item, BATCH_JOB_ITEM, &unused) == NATS_OK)
        runner->call_id = mesh_client_submit_job(runner->client, job);
    else
        runner->call_id =
            mesh_client_submit_call(runner->client, params.arg, natsMsg_GetData(runner->item),
                                    (size_t)natsMsg_GetDataLength(runner->item), -1);
    /* The deadline is ours and not the call's, so that we learn when the node is free again. */
    runner->deadline = clock_after_ms(params.timeout_ms);
    return true;
}

bool batch_runner_begin(struct batch_runner *runner, natsMsg *item)
{
    runner->item = item;
    runner->is_late = runner->was_given_back = false;
    if (natsMsgHeader_Get(item, BATCH_REPLY_TO, &runner->reply_to) == NATS_OK &&
        bridge_can_publish_to(runner->reply_to))
        return claim(runner) && begin_call(runner);
    batch_queue_answer(runner->bridge, item, QUEUE_DONE);
    return false;
}

static void show_progress(const struct batch_runner *runner)
{
    if (!bridge_is_connected(runner->bridge))
        return;
    natsConnection_PublishString(runner->bridge->main.nats, runner->reply_to, BATCH_PROGRESS);
    batch_queue_answer(runner->bridge, runner->item, QUEUE_PROGRESS);
}

/* Times the call out now, to learn whether it had started. NULL if the supervisor does not say. */
static const mesh_reply *expire(struct batch_runner *runner)
{
    uint64_t deadline = clock_after_ms(EXPIRE_MS);

    mesh_client_expire(runner->client, runner->call_id);
    return mesh_client_next(runner->client, clock_ms_until(deadline));
}

/* One that has started counts as lost here, or an input that keeps workers down would never end. */
static void give_back(struct batch_runner *runner)
{
    const mesh_reply *verdict = expire(runner);
    mesh_reply reply = not_run;

    reply.started = !verdict || verdict->started;
    if (verdict && verdict->status != MESH_CALL_TIMED_OUT)
        conclude_call(runner, *verdict);
    else
        conclude(runner, &reply, 0);
    batch_runner_disconnect(runner);
}

/* Our call has certainly started if none of the program's calls waits for a node. */
static bool has_started(const struct batch_runner *runner)
{
    struct link link = LINK_CLOSED;

    mesh_link_open_and_ask(&link, runner->bridge->socket, MESHPB__COMMAND__STATUS, runner->program,
                           clock_after_ms(EXPIRE_MS));
    bool none_waits =
        link.reply && link.reply->n_programs == 1 && link.reply->programs[0]->queued == 0;
    mesh_link_close(&link);
    return none_waits;
}

/*
 * A call that waits for a node is withdrawn, or it would start after its verdict. One that runs is
 * left to its task's limit. Its reply then tells us that the node is free, so the next item does
 * not spend its own time waiting.
 */
static void time_out(struct batch_runner *runner)
{
    runner->is_late = has_started(runner);

    const mesh_reply *verdict = runner->is_late ? NULL : expire(runner);
    if (verdict) {
        conclude_call(runner, *verdict);
        return;
    }
    if (!runner->is_late)
        batch_runner_disconnect(runner);
    conclude(runner, &timed_out, 0);
}

bool batch_runner_await(struct batch_runner *runner, bool is_down)
{
    uint64_t until =
        clock_earlier(runner->deadline, clock_after_ms(is_down ? 0 : BATCH_PROGRESS_MS));
    const mesh_reply *verdict = mesh_client_next(runner->client, clock_ms_until(until));

    if (verdict) {
        conclude_call(runner, *verdict);
    } else if (is_down) {
        give_back(runner);
    } else if (clock_now() >= runner->deadline) {
        time_out(runner);
    } else {
        show_progress(runner);
        return false;
    }
    return true;
}

void batch_runner_recover(struct batch_runner *runner)
{
    if (runner->is_late)
        mesh_client_next(runner->client, -1);
    if (runner->was_given_back)
        clock_sleep(PAUSE_NS);
}

void batch_runner_disconnect(struct batch_runner *runner)
{
    mesh_client_close(runner->client);
    runner->client = NULL;
}
