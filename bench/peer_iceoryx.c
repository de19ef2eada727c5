/*
 * iceoryx at its fastest: a publisher and a subscriber each way, both ends polling, and payloads
 * written and read in their chunks.
 */
#include "abi/atomics.h"
#include "bench/child.h"
#include "bench/peer.h"
#include "bench/roudi.h"
#include "bench/run.h"

#include <iceoryx_binding_c/log.h>
#include <iceoryx_binding_c/publisher.h>
#include <iceoryx_binding_c/runtime.h>
#include <iceoryx_binding_c/subscriber.h>
#include <string.h>

static iox_pub_t publisher;
static iox_sub_t subscriber;

static bool connected(void *arg)
{
    (void)arg;
    return iox_pub_has_subscribers(publisher) &&
           iox_sub_get_subscription_state(subscriber) == SubscribeState_SUBSCRIBED;
}

static void join(enum roudi_user user, const char *out, const char *in)
{
    static iox_pub_storage_t publisher_storage;
    static iox_sub_storage_t subscriber_storage;
    iox_pub_options_t publishing;
    iox_sub_options_t subscribing;
    char name[PATH_MAX];

    iox_set_loglevel(Iceoryx_LogLevel_Error);
    iox_runtime_init(roudi_user_name(name, user));
    iox_pub_options_init(&publishing);
    iox_sub_options_init(&subscribing);
    subscribing.queueCapacity = PEER_MAX_IN_FLIGHT;
    subscriber = iox_sub_init(&subscriber_storage, "bench", "call", in, &subscribing);
    publisher = iox_pub_init(&publisher_storage, "bench", "call", out, &publishing);
    run_await(connected, NULL, "iceoryx to connect");
}

static void *loan(size_t len)
{
    void *chunk;

    if (iox_pub_loan_chunk(publisher, &chunk, (uint32_t)len) != AllocationResult_SUCCESS)
        run_fail("iceoryx has no free chunk of %zu bytes", len);
    return chunk;
}

static const void *take(void)
{
    const void *chunk;

    for (uint64_t i = 0; i < PEER_MAX_LOOKS; i++) {
        if (iox_sub_take_chunk(subscriber, &chunk) == ChunkReceiveResult_SUCCESS)
            return chunk;
        cpu_relax();
    }
    run_fail("nothing came through iceoryx");
}

/* Publishes before it releases, so that the release is not in the caller's way. */
static void serve_one(size_t len)
{
    const void *request = take();
    void *answer = loan(sizeof(struct answer));

    payload_answer(request, len, answer);
    iox_pub_publish_chunk(publisher, answer);
    iox_sub_release_chunk(subscriber, request);
}

static pid_t start(const struct work *work)
{
    pid_t pid = child_fork();

    if (pid > 0)
        return pid;
    join(ROUDI_SERVER, "answer", "request");
    for (;;)
        serve_one(work->len);
}

static void connect_caller(const struct work *work)
{
    (void)work;
    join(ROUDI_CALLER, "request", "answer");
}

static uint64_t send_request(uint64_t serial, size_t len)
{
    void *request = loan(len);

    payload_write(request, len, serial);
    iox_pub_publish_chunk(publisher, request);
    return 0;
}

static uint64_t receive_answer(struct answer *answer)
{
    const void *chunk = take();

    memcpy(answer, chunk, sizeof *answer);
    iox_sub_release_chunk(subscriber, chunk);
    return 0;
}

const struct peer peer_iceoryx = {.name = "iceoryx, polling",
                                  .polls = true,
                                  .start = start,
                                  .connect = connect_caller,
                                  .send = send_request,
                                  .receive = receive_answer};
