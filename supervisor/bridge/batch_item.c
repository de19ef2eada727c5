#include "bridge/batch_item.h"

#include "base/hash.h"
#include "bridge/batch_queue.h"
#include "bridge/verdict.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SHUN_NS  NS_PER_S
#define PAUSE_NS (100 * NS_PER_MS) /* so that another machine gets what we gave back */

enum {
    CLAIM_MS = BATCH_LOST_MS - 2 * BATCH_PROGRESS_MS
};

static const mesh_reply not_run = {.status = MESH_CALL_NOT_RUNNING, .message = "it was given back"};
static const mesh_reply timed_out = {.status = MESH_CALL_TIMED_OUT,
                                     .started = true,
                                     .message = "timed out, and its task is being ended"};

void batch_hand_init(struct batch_hand *hand, const struct bridge *bridge, const char *program)
{
    *hand = (struct batch_hand){
        .bridge = bridge,
        .call = {.socket = bridge->socket, .program = program, .link = LINK_CLOSED}};
}

/* The batch hears first. If only the queue did, the item would be sent and run again. */
static void conclude(struct batch_hand *hand, const mesh_reply *reply, const uint8_t *payload,
                     size_t payload_len)
{
    verdict_send(hand->bridge, hand->reply_to, reply, payload, payload_len);
    hand->was_given_back = batch_goes_back(reply);
    batch_queue_answer(hand->bridge, hand->item,
                       hand->was_given_back ? QUEUE_GIVE_BACK : QUEUE_DONE);
}

/* A crash's id is of no use without its machine. */
static void conclude_call(struct batch_hand *hand)
{
    char host[HOST_NAME_MAX + 1], message[1024];
    mesh_reply reply = hand->call.reply;

    if (reply.crash_id != 0 && gethostname(host, sizeof host) == 0) {
        snprintf(message, sizeof message, "on %s: %s", host, reply.message);
        reply.message = message;
    }
    conclude(hand, &reply, hand->call.payload, hand->call.payload_len);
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
static void shun(struct batch_hand *hand)
{
    hand->silent_batch = batch_of(hand->item);
    hand->silent_until = clock_now() + SHUN_NS;
    /* It may yet grant the claim. */
    verdict_send(hand->bridge, hand->reply_to, &not_run, NULL, 0);
}

/* If it is not to run, this has told the queue. */
static bool claim(struct batch_hand *hand)
{
    natsMsg *answer = NULL;

    if ((clock_now() >= hand->silent_until || batch_of(hand->item) != hand->silent_batch) &&
        natsConnection_RequestString(&answer, hand->bridge->nats, hand->reply_to, BATCH_CLAIM,
                                     CLAIM_MS) == NATS_TIMEOUT)
        shun(hand);
    bool may_run = answer && batch_says(answer, BATCH_RUN);
    if (!may_run)
        batch_queue_answer(hand->bridge, hand->item,
                           answer && batch_says(answer, BATCH_WAIT) ? QUEUE_PUT_OFF : QUEUE_DONE);
    natsMsg_Destroy(answer);
    return may_run;
}

static bool begin_call(struct batch_hand *hand)
{
    struct remote_order order;
    struct error error;
    const char *unused;
    uint64_t job = 0;

    if (!remote_get_order(hand->item, &order, &error) || order.is_task ||
        !remote_get_number(hand->item, BATCH_JOB_ITEM, UINT64_MAX, &job)) {
        conclude(hand,
                 &(mesh_reply){.status = MESH_CALL_FAILED, .message = "its headers are malformed"},
                 NULL, 0);
        return false;
    }
    hand->call.limit_ms = order.timeout_ms;
    bool began = natsMsgHeader_Get(hand->item, BATCH_JOB_ITEM, &unused) == NATS_OK
                     ? batch_call_job(&hand->call, job)
                     : batch_call_request(&hand->call, order.arg, natsMsg_GetData(hand->item),
                                          (size_t)natsMsg_GetDataLength(hand->item));
    /* The deadline is ours and not the call's, so that we learn when the node is free again. */
    hand->deadline = clock_after_ms(order.timeout_ms);
    if (!began)
        conclude_call(hand);
    return began;
}

/* A space or a wildcard in what we publish to could cost us the connection. */
static bool is_subject(const char *text)
{
    return text[0] && strlen(text) < REMOTE_SUBJECT_SIZE && !strpbrk(text, " \t\r\n*>");
}

bool batch_hand_begin(struct batch_hand *hand, natsMsg *item)
{
    hand->item = item;
    hand->is_late = hand->was_given_back = false;
    if (natsMsgHeader_Get(item, BATCH_REPLY_TO, &hand->reply_to) == NATS_OK &&
        is_subject(hand->reply_to))
        return claim(hand) && begin_call(hand);
    batch_queue_answer(hand->bridge, item, QUEUE_DONE);
    return false;
}

static void show_progress(const struct batch_hand *hand)
{
    if (!bridge_is_connected(hand->bridge))
        return;
    natsConnection_PublishString(hand->bridge->nats, hand->reply_to, BATCH_PROGRESS);
    batch_queue_answer(hand->bridge, hand->item, QUEUE_PROGRESS);
}

/* One that has started counts as lost here, or an input that keeps workers down would never end. */
static void give_back(struct batch_hand *hand)
{
    bool has_ended = batch_call_expire(&hand->call);
    mesh_reply reply = not_run;

    reply.started = !has_ended || hand->call.reply.started;
    if (has_ended && hand->call.reply.status != MESH_CALL_TIMED_OUT)
        conclude_call(hand);
    else
        conclude(hand, &reply, NULL, 0);
    batch_call_close(&hand->call);
}

/*
 * One that waits for a node is withdrawn, or it would start after its verdict. One that runs is
 * left to its limit, whose verdict tells us that the node is free, and the next item's time its
 * own.
 */
static void time_out(struct batch_hand *hand)
{
    hand->is_late = !batch_call_may_be_queued(&hand->call);
    if (hand->is_late) {
        conclude(hand, &timed_out, NULL, 0);
    } else if (batch_call_expire(&hand->call)) {
        conclude_call(hand);
    } else {
        batch_call_close(&hand->call);
        conclude(hand, &timed_out, NULL, 0);
    }
}

bool batch_hand_await(struct batch_hand *hand, bool is_down)
{
    uint64_t until = clock_earlier(hand->deadline, clock_after_ms(is_down ? 0 : BATCH_PROGRESS_MS));

    if (batch_call_wait(&hand->call, until)) {
        conclude_call(hand);
    } else if (is_down) {
        give_back(hand);
    } else if (clock_now() >= hand->deadline) {
        time_out(hand);
    } else {
        show_progress(hand);
        return false;
    }
    return true;
}

void batch_hand_recover(struct batch_hand *hand)
{
    while (hand->is_late && !batch_call_wait(&hand->call, CLOCK_NEVER))
        continue;
    if (hand->was_given_back)
        clock_sleep(PAUSE_NS);
}

void batch_hand_rest(struct batch_hand *hand)
{
    batch_call_close(&hand->call);
}
