#include "bridge/relay.h"

#include "abi/exchange.h"
#include "bridge/news.h"
#include "proto/link.h"
#include "remote/settings.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define RESEND_NS    (20 * NS_PER_MS)  /* while a member lacks our round, or has yet to join */
#define HEARTBEAT_NS (250 * NS_PER_MS) /* otherwise */
#define PLAIN_NAP_NS (200 * NS_PER_US) /* a plain worker does not wake us */
#define ASK_NS       (50 * NS_PER_MS)
#define ASK_IDLY_NS  (500 * NS_PER_MS) /* with nothing to relay */
#define ANSWER_NS    (30 * NS_PER_S)   /* rounds go on while the supervisor is slow */

static struct relay {
    const struct bridge *bridge;
    mesh_mailbox box; /* at one address for good, so that nobody is left waiting on a hole */

    /* The asking thread's. */
    struct link link;
    bool has_claimed;
    natsSubscription *subscription;

    pthread_mutex_t lock;
    pthread_cond_t became_active;
    bool is_active; /* the rest means something */
    char subject[REMOTE_SUBJECT_SIZE];
    uint32_t slot;
    bool is_plain, is_settled;
    struct roster roster;
} relay = {.lock = PTHREAD_MUTEX_INITIALIZER, .became_active = PTHREAD_COND_INITIALIZER};

static struct member *ourselves(void)
{
    return &relay.roster.members[relay.roster.rank];
}

static void on_message(natsConnection *nats, natsSubscription *subscription, natsMsg *message,
                       void *unused)
{
    (void)nats, (void)subscription, (void)unused;
    pthread_mutex_lock(&relay.lock);
    if (relay.is_active && strcmp(natsMsg_GetSubject(message), relay.subject) == 0)
        news_take(&relay.roster, relay.box, relay.slot, (const uint8_t *)natsMsg_GetData(message),
                  (size_t)natsMsg_GetDataLength(message));
    pthread_mutex_unlock(&relay.lock);
    natsMsg_Destroy(message);
}

/* What the sending thread takes from under the lock. */
struct dispatch {
    char subject[sizeof relay.subject];
    uint8_t bytes[NEWS_BYTES];
    size_t len; /* 0 if there is nothing to say */
    uint32_t rank;
    uint64_t round, nap_ns, repeat_ns;
};

static bool all_have(uint64_t round)
{
    for (uint32_t rank = 0; rank < relay.roster.size; rank++)
        if (rank != relay.roster.rank && roster_is_in_step(&relay.roster, rank) &&
            relay.roster.members[rank].has_of_ours < round)
            return false;
    return true;
}

static void prepare_dispatch(struct dispatch *out)
{
    pthread_mutex_lock(&relay.lock);
    while (!relay.is_active)
        pthread_cond_wait(&relay.became_active, &relay.lock);
    out->len = news_pack(&relay.roster, relay.box, relay.slot, out->bytes, &out->round);
    memcpy(out->subject, relay.subject, sizeof out->subject);
    out->rank = relay.roster.rank;
    out->repeat_ns = relay.is_settled && all_have(out->round) ? HEARTBEAT_NS : RESEND_NS;
    out->nap_ns = relay.is_plain ? PLAIN_NAP_NS : out->repeat_ns;
    pthread_mutex_unlock(&relay.lock);
}

static void *send_for_ever(void *unused)
{
    for (struct dispatch out;;) {
        prepare_dispatch(&out);
        /* libnats would keep it for later, when it would only be out of date. */
        if (out.len > 0 && bridge_is_connected(relay.bridge))
            natsConnection_Publish(relay.bridge->main.nats, out.subject, out.bytes, (int)out.len);

        uint64_t now = clock_now(), repeat_at = now + out.repeat_ns;
        for (; now < repeat_at && mesh_exchange_round(relay.box, out.rank) == out.round;
             now = clock_now())
            mesh_exchange_wait(relay.box, out.rank, out.round,
                               clock_earlier(repeat_at, now + out.nap_ns));
    }
    return unused;
}

/* Only once we write no more do we hang up, which lets another relay take our place. */
static void stand_down(void)
{
    pthread_mutex_lock(&relay.lock);
    relay.is_active = false;
    pthread_mutex_unlock(&relay.lock);
    if (relay.has_claimed)
        mesh_link_close(&relay.link);
    relay.has_claimed = false;
    remote_unsubscribe(&relay.bridge->main, relay.subscription);
    relay.subscription = NULL;
}

/* NULL unless the supervisor has a lockstep program that we are to relay. */
static const Meshpb__Group *ask(char *claim, Meshpb__GroupReport *report)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    struct link *link = &relay.link;

    request.command = MESHPB__COMMAND__GROUP;
    request.name = claim;
    request.group_report = report;
    if (mesh_link_ask(link, &request, NULL, 0, clock_now() + ANSWER_NS) != MESHPB__STATUS__OK)
        return NULL;
    const Meshpb__Group *group = link->reply->group;
    bool is_sound = group && group->size > 1 && group->size <= MESH_MAX_SYSTEMS &&
                    group->rank < group->size && group->slot < MESH_PROG_SLOTS;
    return is_sound && bridge_exports(relay.bridge, group->name) ? group : NULL;
}

/* Only the exchange page can be written. */
static bool map_mailbox(int fd)
{
    size_t before = MESH_EX_BASE % (size_t)sysconf(_SC_PAGESIZE);
    struct stat status;

    return fstat(fd, &status) == 0 && status.st_size >= MESH_MAILBOX_BYTES &&
           mmap(relay.box.base, MESH_MAILBOX_BYTES, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0) !=
               MAP_FAILED &&
           mprotect(relay.box.base + MESH_EX_BASE - before, before + MESH_EX_BYTES,
                    PROT_READ | PROT_WRITE) == 0;
}

static void learn(const Meshpb__Group *group)
{
    struct member *us = ourselves();

    if (us->life != group->life)
        us->proposal = 0;
    us->size = group->size;
    us->life = group->life;
    us->epoch = group->epoch;
    us->fresh = group->fresh;
    us->stopped = !group->active;
    relay.slot = group->slot;
    relay.is_plain = group->plain;
    news_read_image(&relay.roster, relay.box, relay.slot);
}

static const Meshpb__Group *stand_up(void)
{
    struct link *link = &relay.link;
    char name[MESH_NAME_BYTES];

    if (!mesh_link_alive(link) &&
        mesh_link_open(link, relay.bridge->socket, clock_now() + ANSWER_NS) != MESHPB__STATUS__OK)
        return NULL;
    const Meshpb__Group *group = ask("", NULL);
    if (!group)
        return NULL;
    snprintf(name, sizeof name, "%s", group->name);
    relay.has_claimed = true;
    group = ask(name, NULL);
    bool is_mapped = group && link->passed.count > 0 && map_mailbox(link->passed.fds[0]);
    mesh_link_close_passed(link);
    if (!is_mapped)
        return NULL;

    pthread_mutex_lock(&relay.lock);
    remote_subject(relay.subject, relay.bridge->prefix, "group", group->name);
    relay.roster = (struct roster){.rank = group->rank, .size = group->size};
    learn(group);
    relay.is_active = true;
    pthread_cond_signal(&relay.became_active);
    pthread_mutex_unlock(&relay.lock);
    return group;
}

/* It subscribes when it first can, since we may have started before the server. */
static bool is_listening(void)
{
    return bridge_is_connected(relay.bridge) &&
           (relay.subscription ||
            natsConnection_Subscribe(&relay.subscription, relay.bridge->main.nats, relay.subject,
                                     on_message, NULL) == NATS_OK);
}

/* Judges what the supervisor last said, and tells it what follows. Returns what it says next. */
static const Meshpb__Group *confer(const Meshpb__Group *group)
{
    Meshpb__GroupReport report = MESHPB__GROUP_REPORT__INIT;
    struct judgement judgement;

    pthread_mutex_lock(&relay.lock);
    learn(group);
    roster_judge(&relay.roster, group->regroup_wanted, clock_now(), &judgement);
    relay.is_settled = judgement.is_settled;
    report.regroup_ended = relay.roster.regroup_ended;
    report.regroup_failed = relay.roster.regroup_failed;
    pthread_mutex_unlock(&relay.lock);

    bool is_connected = is_listening();
    report.life = group->life;
    report.state = is_connected ? judgement.state : MESHPB__GROUP_STATE__WAITING;
    report.why = is_connected ? judgement.why : "the NATS server cannot be reached";
    report.reset = judgement.must_reset;
    report.join = judgement.join;
    group = ask("", &report);
    bool is_same_program = group && strcmp(strrchr(relay.subject, '.') + 1, group->name) == 0;
    return is_same_program ? group : NULL;
}

static void *ask_for_ever(void *unused)
{
    for (;; clock_sleep(ASK_IDLY_NS)) {
        for (const Meshpb__Group *group = stand_up(); group; clock_sleep(ASK_NS))
            group = confer(group);
        stand_down();
    }
    return unused;
}

bool relay_start(const struct bridge *bridge, struct error *error)
{
    void *room = mmap(NULL, MESH_MAILBOX_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (room == MAP_FAILED)
        return error_errno(error, "cannot make room for the mailbox");
    relay.bridge = bridge;
    relay.box.base = room;
    relay.link = LINK_CLOSED;
    return (bridge_start_thread(send_for_ever, NULL) && bridge_start_thread(ask_for_ever, NULL)) ||
           error_errno(error, "cannot start a thread");
}
