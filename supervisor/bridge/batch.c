#include "bridge/batch.h"

#include "bridge/batch_queue.h"
#include "bridge/batch_runner.h"

#include <stdatomic.h>
#include <string.h>

#define ANSWER_MS 2000
#define HUNG_NS   (10 * NS_PER_S)

struct batch_export {
    struct batch_queue queue;
    uint64_t image; /* that `is_serial` is about */
    bool is_serial;

    _Atomic uint64_t down_at; /* from when a call is not worth waiting for */
    atomic_uint numbered;
    unsigned wanted, threads; /* under the lock. A thread numbered `wanted` or above is parked */
};

static struct {
    const struct bridge *bridge;
    struct batch_export exports[MESH_PROG_SLOTS];

    pthread_mutex_t lock;
    pthread_cond_t changed;
    atomic_uint held; /* items without a verdict. It rises only under the lock */
    bool is_closed;
} batch = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

struct batch_thread {
    struct batch_export *export;
    unsigned number;
    struct batch_puller puller;
    struct batch_runner runner;
};

void batch_init(const struct bridge *bridge)
{
    batch.bridge = bridge;
    for (size_t i = 0; i < bridge->export_count; i++)
        batch_queue_init(&batch.exports[i].queue, bridge, bridge->exports[i]);
}

static bool is_parked(const struct batch_thread *thread)
{
    return batch.is_closed || thread->number >= thread->export->wanted;
}

static void park_if_unwanted(struct batch_thread *thread)
{
    pthread_mutex_lock(&batch.lock);
    bool parks = is_parked(thread);
    pthread_mutex_unlock(&batch.lock);
    if (!parks)
        return;
    batch_queue_leave(&thread->puller);
    batch_runner_disconnect(&thread->runner);
    pthread_mutex_lock(&batch.lock);
    while (is_parked(thread))
        pthread_cond_wait(&batch.changed, &batch.lock);
    pthread_mutex_unlock(&batch.lock);
}

static bool begin_holding(const struct batch_thread *thread)
{
    pthread_mutex_lock(&batch.lock);
    bool may = !is_parked(thread);
    batch.held += may;
    pthread_mutex_unlock(&batch.lock);
    return may;
}

static void run_item(struct batch_thread *thread, natsMsg *item)
{
    if (!begin_holding(thread)) {
        batch_queue_answer(batch.bridge, item, QUEUE_GIVE_BACK);
        return;
    }
    if (batch_runner_begin(&thread->runner, item))
        while (!batch_runner_await(&thread->runner, clock_now() >= thread->export->down_at))
            continue;
    batch.held--;
    batch_runner_recover(&thread->runner);
}

static void *run_thread(void *export)
{
    struct batch_thread thread = {.export = export};

    thread.puller.queue = &thread.export->queue;
    thread.runner =
        (struct batch_runner){.bridge = batch.bridge, .program = thread.export->queue.program};
    thread.number = thread.export->numbered++;
    for (;;) {
        park_if_unwanted(&thread);
        natsMsg *item = batch_queue_pull(&thread.puller);
        if (item)
            run_item(&thread, item);
        else
            batch_runner_disconnect(&thread.runner);
        natsMsg_Destroy(item);
    }
    return NULL;
}

/* A thread that cannot be had now is tried for again at the next offer. */
static void set_threads(struct batch_export *export, unsigned count, uint64_t down)
{
    pthread_mutex_lock(&batch.lock);
    if (export->wanted != count)
        pthread_cond_broadcast(&batch.changed);
    export->wanted = count;
    export->down_at = down;
    while (export->threads < count && bridge_start_thread(run_thread, export))
        export->threads++;
    pthread_mutex_unlock(&batch.lock);
}

/* A request window holds one request, however many nodes there are. */
static void learn_route(struct batch_export *export, const Meshpb__Program *program)
{
    struct link link = LINK_CLOSED;

    mesh_link_open_and_ask(&link, batch.bridge->socket, MESHPB__COMMAND__OPEN, program->name,
                           clock_after_ms(ANSWER_MS));
    if (link.reply && link.reply->route) {
        export->image = program->image;
        export->is_serial =
            !link.reply->route->direct_requests && link.reply->route->largest_item == 0;
    }
    mesh_link_close(&link);
}

void batch_offer(size_t export, const Meshpb__Program *program)
{
    struct batch_export *state = &batch.exports[export];

    if (state->image != program->image)
        learn_route(state, program);
    set_threads(state, state->is_serial ? 1 : program->nodes, CLOCK_NEVER);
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
    set_threads(&batch.exports[export], 0, down_at(program));
}

void batch_close(void)
{
    pthread_mutex_lock(&batch.lock);
    batch.is_closed = true;
    pthread_mutex_unlock(&batch.lock);
}

bool batch_remains(void)
{
    return batch.held > 0;
}
