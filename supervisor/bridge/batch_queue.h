/*
 * A program's work queue in JetStream: making it, pulling from it, and answering for its items.
 *
 * Pulls are plain requests, since natsSubscription_Fetch does not notice that a restart of the
 * server has lost one, and cannot be called off.
 */
#ifndef BRIDGE_BATCH_QUEUE_H
#define BRIDGE_BATCH_QUEUE_H

#include "bridge/bridge.h"
#include "remote/batch.h"

#include <pthread.h>

#define QUEUE_DONE      "+ACK"
#define QUEUE_PROGRESS  "+WPI"
#define QUEUE_GIVE_BACK "-NAK"
#define QUEUE_PUT_OFF   "-NAK {\"delay\": 1000000000}"

/* Shared by a program's threads. */
struct batch_queue {
    const struct bridge *bridge;
    const char *program;
    struct batch_names names;

    pthread_mutex_t lock;
    uint64_t session; /* in which we last tried to make it, or 0 to try again */
    uint64_t retry_at;
    bool exists;
    struct error problem; /* as last reported */
};

/* One thread's. Start from `{.queue = queue}`. */
struct batch_puller {
    struct batch_queue *queue;
    natsSubscription *subscription;
    natsInbox *inbox;
    uint64_t session;
    uint64_t answer_by; /* for the pull that is out, or 0 */
};

void batch_queue_init(struct batch_queue *queue, const struct bridge *bridge, const char *program);

/* An item for the caller to destroy, or NULL after a second or so without one. */
natsMsg *batch_queue_pull(struct batch_puller *puller);

/* Calls off the pull that is out. */
void batch_queue_leave(struct batch_puller *puller);

/* `answer` is one of QUEUE_. */
void batch_queue_answer(const struct bridge *bridge, const natsMsg *item, const char *answer);

#endif
