#include "bridge/batch.h"

#include "bridge/batch_item.h"
#include "bridge/batch_queue.h"

#include <string.h>

#define ANSWER_NS (2 * NS_PER_S)
#define HUNG_NS   (10 * NS_PER_S)

struct export_lanes {
    struct batch_queue queue;
    uint64_t image; /* that `is_serial` is about */
    bool is_serial;

    /* Under the lock. A lane whose number is not below `wanted` is parked. */
    unsigned wanted, threads, numbered;
    uint64_t down_at; /* from when a call is not worth waiting for */
};

static struct {
    const struct bridge *bridge;
    struct export_lanes exports[MESH_PROG_SLOTS];

    pthread_mutex_t lock;
    pthread_cond_t changed;
    unsigned held; /* items without a verdict */
    bool is_closed;
} batch = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

struct lane {
    struct export_lanes *export;
    unsigned number;
    struct batch_puller puller;
    struct batch_hand hand;
};

void batch_init(const struct bridge *bridge)
{
    batch.bridge = bridge;
    for (size_t i = 0; i < bridge->export_count; i++)
        batch_queue_init(&batch.exports[i].queue, bridge, bridge->exports[i]);
}

static bool is_parked(const struct lane *lane)
{
    return batch.is_closed || lane->number >= lane->export->wanted;
}

static void park_if_unwanted(struct lane *lane)
{
    pthread_mutex_lock(&batch.lock);
    bool parks = is_parked(lane);
    pthread_mutex_unlock(&batch.lock);
    if (!parks)
        return;
    batch_queue_leave(&lane->puller);
    batch_hand_rest(&lane->hand);
    pthread_mutex_lock(&batch.lock);
    while (is_parked(lane))
        pthread_cond_wait(&batch.changed, &batch.lock);
    pthread_mutex_unlock(&batch.lock);
}

static bool begin_holding(const struct lane *lane)
{
    pthread_mutex_lock(&batch.lock);
    bool may = !is_parked(lane);
    batch.held += may;
    pthread_mutex_unlock(&batch.lock);
    return may;
}

static void end_holding(void)
{
    pthread_mutex_lock(&batch.lock);
    batch.held--;
    pthread_mutex_unlock(&batch.lock);
}

static bool is_down(const struct lane *lane)
{
    pthread_mutex_lock(&batch.lock);
    bool down = clock_now() >= lane->export->down_at;
    pthread_mutex_unlock(&batch.lock);
    return down;
}

static void see_out(struct lane *lane, natsMsg *item)
{
    if (!begin_holding(lane)) {
        batch_queue_answer(batch.bridge, item, QUEUE_GIVE_BACK);
        return;
    }
    if (batch_hand_begin(&lane->hand, item))
        while (!batch_hand_await(&lane->hand, is_down(lane)))
            continue;
    end_holding();
    batch_hand_recover(&lane->hand);
}

static void *run_lane(void *export)
{
    struct lane lane = {.export = export};

    lane.puller.queue = &lane.export->queue;
    batch_hand_init(&lane.hand, batch.bridge, lane.export->queue.program);
    pthread_mutex_lock(&batch.lock);
    lane.number = lane.export->numbered++;
    pthread_mutex_unlock(&batch.lock);
    for (;;) {
        park_if_unwanted(&lane);
        natsMsg *item = batch_queue_pull(&lane.puller);
        if (item)
            see_out(&lane, item);
        else
            batch_hand_rest(&lane.hand);
        natsMsg_Destroy(item);
    }
    return NULL;
}

/* A thread that cannot be had now is tried for again at the next offer. */
static void set_lanes(struct export_lanes *export, unsigned count, uint64_t down)
{
    pthread_mutex_lock(&batch.lock);
    if (export->wanted != count)
        pthread_cond_broadcast(&batch.changed);
    export->wanted = count;
    export->down_at = down;
    while (export->threads < count && bridge_start_thread(run_lane, export))
        export->threads++;
    pthread_mutex_unlock(&batch.lock);
}

/* A request window holds one request, however many nodes there are. */
static void learn_route(struct export_lanes *export, const Meshpb__Program *program)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    uint64_t deadline = clock_now() + ANSWER_NS;
    struct link link = LINK_CLOSED;

    request.command = MESHPB__COMMAND__OPEN;
    request.name = program->name;
    if (mesh_link_open(&link, batch.bridge->socket, deadline) == MESHPB__STATUS__OK &&
        mesh_link_ask(&link, &request, NULL, 0, deadline) == MESHPB__STATUS__OK &&
        link.reply->route) {
        export->image = program->image;
        export->is_serial =
            !link.reply->route->direct_requests && link.reply->route->largest_item == 0;
    }
    mesh_link_close(&link);
}

void batch_offer(size_t export, const Meshpb__Program *program)
{
    struct export_lanes *lanes = &batch.exports[export];

    if (lanes->image != program->image)
        learn_route(lanes, program);
    set_lanes(lanes, lanes->is_serial ? 1 : program->nodes, CLOCK_NEVER);
}

static uint64_t down_at(const Meshpb__Program *program)
{
    /* A supervisor that is shutting down may yet answer, and one that hangs will not. */
    if (!program)
        return clock_now() + HUNG_NS;
    /* In these states nothing runs, and calls wait without end. In the others they get verdicts. */
    if (strcmp(program->state, "backoff") == 0 || strcmp(program->state, "starting") == 0)
        return 0;
    return CLOCK_NEVER;
}

void batch_withdraw(size_t export, const Meshpb__Program *program)
{
    set_lanes(&batch.exports[export], 0, down_at(program));
}

void batch_close(void)
{
    pthread_mutex_lock(&batch.lock);
    batch.is_closed = true;
    pthread_mutex_unlock(&batch.lock);
}

bool batch_remains(void)
{
    pthread_mutex_lock(&batch.lock);
    bool remains = batch.held > 0;
    pthread_mutex_unlock(&batch.lock);
    return remains;
}
