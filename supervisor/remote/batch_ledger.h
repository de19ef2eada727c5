/*
 * A batch's record of its items in flight. It answers claims, and keeps each item's first verdict.
 *
 * libnats's thread calls ledger_hear, so machines are answered even while the batch's own thread,
 * which calls the rest, is held up by whoever reads its output.
 */
#ifndef REMOTE_BATCH_LEDGER_H
#define REMOTE_BATCH_LEDGER_H

#include "remote/batch.h"

#include <pthread.h>

enum {
    LEDGER_PLACES = MESH_CLIENT_MAX_CALLS
};

struct ledger_entry {
    uint64_t id;       /* 0 if this place is free. Modulo LEDGER_PLACES, it is the place. */
    bool is_held;      /* a machine has claimed it, and not given it back */
    uint64_t heard_at; /* from that machine */
    unsigned losses;   /* of machines that held it */
    bool is_done;
    mesh_reply verdict;
    natsMsg *message; /* that the verdict points into, or NULL */
};

struct ledger {
    int bell; /* an eventfd, readable when there may be a verdict to take */

    pthread_mutex_t lock;
    struct ledger_entry entries[LEDGER_PLACES];
    uint64_t serial;
    size_t waiting;   /* entries that are not done */
    uint64_t news_at; /* since when nothing has been seen to run */
};

bool ledger_open(struct ledger *ledger, struct error *error);
void ledger_close(struct ledger *ledger);

/* Returns the new item's id. There must be a free place. */
uint64_t ledger_add(struct ledger *ledger);

/* A verdict of the batch's own. What it points to must last. */
void ledger_refuse(struct ledger *ledger, uint64_t id, const mesh_reply *verdict);

/* A natsMsgHandler, for subjects that end in an id. Its argument is the ledger. */
void ledger_hear(natsConnection *nats, natsSubscription *subscription, natsMsg *message,
                 void *argument);

/* Moves out an entry that is done, whose message the caller then owns. False if there is none. */
bool ledger_take(struct ledger *ledger, struct ledger_entry *taken);

/* While we were cut off, a machine's silence meant nothing. */
void ledger_forgive_silence(struct ledger *ledger);

/* Whether it has neither a verdict nor a live machine, and so should be in the queue. */
bool ledger_is_unattended(struct ledger *ledger, uint64_t id);

size_t ledger_held(struct ledger *ledger);

/* For how long items have waited with none running. */
uint64_t ledger_quiet_ns(struct ledger *ledger);

/* The id that ends a subject. */
uint64_t ledger_id_of(const char *subject);

#endif
