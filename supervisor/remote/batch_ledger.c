#include "remote/batch_ledger.h"

#include "abi/clock.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A little less than JetStream waits, so that we agree with it when it hands an item over. */
#define SILENCE_NS ((BATCH_LOST_MS - BATCH_PROGRESS_MS) * NS_PER_MS)

enum {
    MOST_LOSSES = 3
};

static const mesh_reply deadly = {
    .status = MESH_CALL_CRASHED,
    .started = true,
    .message = "3 machines were lost while they held it, so it goes to no other"};

bool ledger_open(struct ledger *ledger, struct error *error)
{
    *ledger = (struct ledger){.bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    return ledger->bell >= 0 || error_errno(error, "cannot make an eventfd");
}

void ledger_close(struct ledger *ledger)
{
    for (size_t i = 0; i < LEDGER_PLACES; i++)
        natsMsg_Destroy(ledger->entries[i].message);
    if (ledger->bell >= 0)
        close(ledger->bell);
}

uint64_t ledger_add(struct ledger *ledger)
{
    size_t place = 0;

    pthread_mutex_lock(&ledger->lock);
    while (ledger->entries[place].id != 0)
        place++;
    uint64_t id = ledger->entries[place].id = ++ledger->serial * LEDGER_PLACES + place;
    if (ledger->waiting++ == 0)
        ledger->news_at = clock_now();
    pthread_mutex_unlock(&ledger->lock);
    return id;
}

static struct ledger_entry *find_waiting(struct ledger *ledger, uint64_t id)
{
    struct ledger_entry *entry = &ledger->entries[id % LEDGER_PLACES];

    return id != 0 && entry->id == id && !entry->is_done ? entry : NULL;
}

static void settle(struct ledger *ledger, struct ledger_entry *entry, const mesh_reply *verdict)
{
    entry->verdict = *verdict;
    entry->verdict.id = entry->id;
    entry->is_done = true;
    ledger->waiting--;
    ledger->news_at = clock_now();
    eventfd_write(ledger->bell, 1);
}

void ledger_refuse(struct ledger *ledger, uint64_t id, const mesh_reply *verdict)
{
    pthread_mutex_lock(&ledger->lock);
    struct ledger_entry *entry = find_waiting(ledger, id);
    if (entry)
        settle(ledger, entry, verdict);
    pthread_mutex_unlock(&ledger->lock);
}

static bool is_attended(const struct ledger_entry *entry)
{
    return entry->is_held && clock_now() < entry->heard_at + SILENCE_NS;
}

static void hold(struct ledger_entry *entry)
{
    entry->is_held = true;
    entry->heard_at = clock_now();
}

/* JetStream's count of deliveries will not do for this, since it has those that never ran. */
static void count_loss(struct ledger *ledger, struct ledger_entry *entry)
{
    if (entry->is_held && ++entry->losses == MOST_LOSSES)
        settle(ledger, entry, &deadly);
    entry->is_held = false;
}

static const char *judge_claim(struct ledger *ledger, struct ledger_entry *entry)
{
    if (!entry)
        return BATCH_DROP;
    if (is_attended(entry))
        return BATCH_WAIT;
    count_loss(ledger, entry);
    if (entry->is_done)
        return BATCH_DROP;
    hold(entry);
    return BATCH_RUN;
}

/* Returns whether the entry has kept the message. */
static bool take_verdict(struct ledger *ledger, struct ledger_entry *entry, natsMsg *message,
                         const mesh_reply *verdict)
{
    if (!batch_goes_back(verdict)) {
        entry->message = message;
        settle(ledger, entry, verdict);
        return true;
    }
    if (verdict->started)
        count_loss(ledger, entry);
    entry->is_held = false;
    return false;
}

void ledger_hear(natsConnection *nats, natsSubscription *subscription, natsMsg *message,
                 void *argument)
{
    struct ledger *ledger = argument;
    const char *answer = NULL;
    bool is_kept = false;
    mesh_reply verdict;

    (void)subscription;
    pthread_mutex_lock(&ledger->lock);
    struct ledger_entry *entry = find_waiting(ledger, ledger_id_of(natsMsg_GetSubject(message)));
    if (remote_get_verdict(message, &verdict)) {
        is_kept = entry && take_verdict(ledger, entry, message, &verdict);
    } else if (batch_says(message, BATCH_CLAIM) && natsMsg_GetReply(message)) {
        answer = judge_claim(ledger, entry);
    } else if (batch_says(message, BATCH_PROGRESS) && entry) {
        hold(entry);
        ledger->news_at = entry->heard_at;
    }
    pthread_mutex_unlock(&ledger->lock);
    if (answer)
        natsConnection_PublishString(nats, natsMsg_GetReply(message), answer);
    if (!is_kept)
        natsMsg_Destroy(message);
}

bool ledger_take(struct ledger *ledger, struct ledger_entry *taken)
{
    struct ledger_entry *oldest = NULL;
    eventfd_t rings;

    pthread_mutex_lock(&ledger->lock);
    for (struct ledger_entry *entry = ledger->entries; entry < ledger->entries + LEDGER_PLACES;
         entry++)
        if (entry->is_done && (!oldest || entry->id < oldest->id))
            oldest = entry;
    if (oldest) {
        *taken = *oldest;
        *oldest = (struct ledger_entry){0};
    } else {
        eventfd_read(ledger->bell, &rings);
    }
    pthread_mutex_unlock(&ledger->lock);
    return oldest != NULL;
}

void ledger_forgive_silence(struct ledger *ledger)
{
    pthread_mutex_lock(&ledger->lock);
    ledger->news_at = clock_now();
    for (size_t i = 0; i < LEDGER_PLACES; i++)
        ledger->entries[i].heard_at = ledger->news_at;
    pthread_mutex_unlock(&ledger->lock);
}

bool ledger_is_unattended(struct ledger *ledger, uint64_t id)
{
    pthread_mutex_lock(&ledger->lock);
    const struct ledger_entry *entry = find_waiting(ledger, id);
    bool is_unattended = entry && !is_attended(entry);
    pthread_mutex_unlock(&ledger->lock);
    return is_unattended;
}

size_t ledger_held(struct ledger *ledger)
{
    size_t held = 0;

    pthread_mutex_lock(&ledger->lock);
    for (size_t i = 0; i < LEDGER_PLACES; i++)
        held += ledger->entries[i].is_held;
    pthread_mutex_unlock(&ledger->lock);
    return held;
}

uint64_t ledger_quiet_ns(struct ledger *ledger)
{
    pthread_mutex_lock(&ledger->lock);
    uint64_t quiet = ledger->waiting > 0 ? clock_now() - ledger->news_at : 0;
    pthread_mutex_unlock(&ledger->lock);
    return quiet;
}

uint64_t ledger_id_of(const char *subject)
{
    const char *dot = strrchr(subject, '.');

    return dot ? strtoull(dot + 1, NULL, 10) : 0;
}
