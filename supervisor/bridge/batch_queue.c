#include "bridge/batch_queue.h"

#include "abi/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define CONSUMER   "machines"
#define PULL_NS    (10 * NS_PER_S)
#define GRACE_NS   (2 * NS_PER_S)
#define RETRY_NS   (5 * NS_PER_S)
#define MAX_AGE_NS (120 * NS_PER_S)

enum {
    GLANCE_MS = 1000,
    REPLICAS = 3,        /* the fewest that outlive a server */
    MOST_THREADS = 65536 /* of all machines together */
};

void batch_queue_init(struct batch_queue *queue, const struct bridge *bridge, const char *program)
{
    *queue = (struct batch_queue){
        .bridge = bridge, .program = program, .lock = PTHREAD_MUTEX_INITIALIZER};
    batch_name(&queue->names, bridge->prefix, program);
}

/* In memory, since a batch has its own copy of each item, and sends again what is lost. */
static natsStatus add_stream_with(const struct batch_queue *queue, jsCtx *jetstream, int replicas,
                                  jsErrCode *code)
{
    char items[2 * REMOTE_SUBJECT_SIZE];
    const char *subjects[] = {items};
    jsStreamConfig config;

    snprintf(items, sizeof items, "%s.*.*", queue->names.subject);
    jsStreamConfig_Init(&config);
    config.Name = queue->names.stream;
    config.Subjects = subjects;
    config.SubjectsLen = 1;
    config.Retention = js_WorkQueuePolicy;
    config.Storage = js_MemoryStorage;
    config.MaxAge = MAX_AGE_NS;
    config.Replicas = replicas;
    *code = 0;
    return js_AddStream(NULL, jetstream, &config, NULL, code);
}

/* In a cluster, a stream that has one server can be neither used nor made again while that is down.
 */
static natsStatus add_stream(const struct batch_queue *queue, jsCtx *jetstream, jsErrCode *code)
{
    natsStatus status = add_stream_with(queue, jetstream, REPLICAS, code);
    bool is_cluster = *code != JSStreamReplicasNotSupportedErr;

    if (*code == 0 || *code == JSClusterNotAvailErr)
        return status;
    status = add_stream_with(queue, jetstream, 1, code);
    if (status == NATS_OK && is_cluster)
        bridge_say("%s: the NATS cluster would not keep %d replicas of the stream %s, so batches "
                   "will wait whenever its one server is down",
                   queue->program, REPLICAS, queue->names.stream);
    return status;
}

static natsStatus add_consumer(const struct batch_queue *queue, jsCtx *jetstream, jsErrCode *code)
{
    jsConsumerConfig config;

    jsConsumerConfig_Init(&config);
    config.Durable = CONSUMER;
    config.AckPolicy = js_AckExplicit;
    config.AckWait = BATCH_LOST_MS * NS_PER_MS;
    config.MaxWaiting = config.MaxAckPending = MOST_THREADS;
    natsStatus status = js_AddConsumer(NULL, jetstream, queue->names.stream, &config, NULL, code);
    if (*code != JSConsumerMaxPendingAckExcessErr)
        return status;
    config.MaxAckPending =
        0; /* for the server to choose, within its own and the account's limits */
    *code = 0;
    return js_AddConsumer(NULL, jetstream, queue->names.stream, &config, NULL, code);
}

static bool has_stream(const struct batch_queue *queue, jsCtx *jetstream)
{
    jsStreamInfo *info = NULL;
    natsStatus status = js_GetStreamInfo(&info, jetstream, queue->names.stream, NULL, NULL);

    jsStreamInfo_Destroy(info);
    return status == NATS_OK;
}

static bool has_consumer(const struct batch_queue *queue, jsCtx *jetstream)
{
    jsConsumerInfo *info = NULL;
    natsStatus status =
        js_GetConsumerInfo(&info, jetstream, queue->names.stream, CONSUMER, NULL, NULL);

    jsConsumerInfo_Destroy(info);
    return status == NATS_OK;
}

/*
 * What is there is left as it is. An operator may have made it, with replicas or limits, and an
 * account that has all the streams that it may is refused even one that exists.
 */
static bool make(const struct batch_queue *queue, struct error *error)
{
    jsCtx *jetstream = NULL;
    jsErrCode code = 0;
    natsStatus status = natsConnection_JetStream(&jetstream, queue->bridge->main.nats, NULL);

    if (status == NATS_OK && !has_stream(queue, jetstream))
        status = add_stream(queue, jetstream, &code);
    if (status == NATS_OK && !has_consumer(queue, jetstream))
        status = add_consumer(queue, jetstream, &code);
    if (status != NATS_OK)
        batch_explain(status, code, error);
    jsCtx_Destroy(jetstream);
    return status == NATS_OK;
}

static void make_and_report(struct batch_queue *queue)
{
    struct error problem = {""};
    bool existed = queue->exists;

    queue->exists = make(queue, &problem);
    if (queue->exists && !existed)
        bridge_say("%s: taking batches from the stream %s", queue->program, queue->names.stream);
    if (!queue->exists && strcmp(problem.text, queue->problem.text) != 0)
        bridge_say("%s: taking no batches: %s", queue->program, problem.text);
    queue->problem = problem;
}

static bool ensure(struct batch_queue *queue, uint64_t session)
{
    pthread_mutex_lock(&queue->lock);
    if (queue->session != session || (!queue->exists && clock_now() >= queue->retry_at)) {
        make_and_report(queue);
        queue->session = session;
        queue->retry_at = clock_now() + RETRY_NS;
    }
    bool exists = queue->exists;
    pthread_mutex_unlock(&queue->lock);
    return exists;
}

static void doubt(struct batch_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->session = 0;
    pthread_mutex_unlock(&queue->lock);
}

/* A number that changes with each connection to the server, and is 0 while we are cut off. */
static uint64_t session_of(const struct bridge *bridge)
{
    natsStatistics *statistics = NULL;
    uint64_t reconnects = 0;
    bool is_known =
        bridge_is_connected(bridge) && bridge->claims.state == REMOTE_UP &&
        natsStatistics_Create(&statistics) == NATS_OK &&
        natsConnection_GetStats(bridge->main.nats, statistics) == NATS_OK &&
        natsStatistics_GetCounts(statistics, NULL, NULL, NULL, NULL, &reconnects) == NATS_OK;

    natsStatistics_Destroy(statistics);
    return is_known ? reconnects + 1 : 0;
}

/* The server forgets a pull whose inbox has gone. */
void batch_queue_leave(struct batch_puller *puller)
{
    remote_unsubscribe(&puller->queue->bridge->main, puller->subscription);
    natsInbox_Destroy(puller->inbox);
    *puller = (struct batch_puller){.queue = puller->queue};
}

static bool ask(struct batch_puller *puller)
{
    natsConnection *nats = puller->queue->bridge->main.nats;
    char subject[2 * REMOTE_SUBJECT_SIZE], body[64];

    if (!puller->subscription &&
        (natsInbox_Create(&puller->inbox) != NATS_OK ||
         natsConnection_SubscribeSync(&puller->subscription, nats, puller->inbox) != NATS_OK))
        return false;
    snprintf(subject, sizeof subject, "$JS.API.CONSUMER.MSG.NEXT.%s." CONSUMER,
             puller->queue->names.stream);
    snprintf(body, sizeof body, "{\"batch\": 1, \"expires\": %" PRIu64 "}", PULL_NS);
    puller->answer_by = clock_now() + PULL_NS + GRACE_NS;
    return natsConnection_PublishRequestString(nats, subject, puller->inbox, body) == NATS_OK;
}

static bool has_expired(natsMsg *notice)
{
    const char *status;

    return natsMsgHeader_Get(notice, "Status", &status) == NATS_OK && strcmp(status, "408") == 0;
}

/* False if the queue seems to be gone. */
static bool receive(struct batch_puller *puller, natsMsg **item)
{
    natsMsg *message = NULL;
    natsStatus status = natsSubscription_NextMsg(&message, puller->subscription, GLANCE_MS);

    if (status != NATS_OK)
        return status == NATS_TIMEOUT && clock_now() < puller->answer_by;
    puller->answer_by = 0;
    if (natsMsg_GetReply(message)) {
        *item = message;
        return true;
    }
    bool is_well = has_expired(message);
    natsMsg_Destroy(message);
    return is_well;
}

natsMsg *batch_queue_pull(struct batch_puller *puller)
{
    uint64_t session = session_of(puller->queue->bridge);
    natsMsg *item = NULL;

    if (session != puller->session)
        batch_queue_leave(puller);
    puller->session = session;
    if (session != 0 && ensure(puller->queue, session)) {
        if ((puller->answer_by != 0 || ask(puller)) && receive(puller, &item))
            return item;
        doubt(puller->queue);
    }
    batch_queue_leave(puller);
    clock_sleep(GLANCE_MS * NS_PER_MS);
    return NULL;
}

void batch_queue_answer(const struct bridge *bridge, const natsMsg *item, const char *answer)
{
    natsConnection_PublishString(bridge->main.nats, natsMsg_GetReply(item), answer);
}
