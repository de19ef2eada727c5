#include "bench/crowd.h"

#include "abi/atomics.h"
#include "bench/house.h"
#include "bench/payload.h"
#include "bench/run.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct crowd {
    pthread_barrier_t turn;
    size_t request_len;
    uint64_t calls;
    bool stop;
};

void crowd_call_once(mesh_client *client, void *request, size_t len, uint64_t serial)
{
    const mesh_reply *reply;
    struct answer answer = {0};

    payload_write(request, len, serial);
    if (mesh_client_call(client, 0, request, len, -1, &reply) != MESH_CALL_OK)
        run_fail("a call ended as %s: %s", mesh_status_name(reply->status), reply->message);
    if (reply->len == sizeof answer)
        memcpy(&answer, reply->data, sizeof answer);
    if (!payload_check(&answer, len, serial))
        run_fail("wrong reply from meshvisor");
}

static void *call_in_turns(void *argument)
{
    struct crowd *crowd = argument;
    mesh_client *client = house_open(0);
    void *request = malloc(crowd->request_len);
    uint64_t serial = (uintptr_t)request; /* unlike any other caller's */

    run_check(request != NULL, "allocate a request");
    for (;;) {
        uint64_t first = serial;

        do
            crowd_call_once(client, request, crowd->request_len, ++serial);
        while (!LOAD_RELAXED(&crowd->stop));
        ADD_ORDERED(&crowd->calls, serial - first);
        pthread_barrier_wait(&crowd->turn); /* this one has ended */
        pthread_barrier_wait(&crowd->turn); /* and the next begins */
    }
    return NULL;
}

struct crowd *crowd_gather(unsigned callers, size_t request_len)
{
    struct crowd *crowd = malloc(sizeof *crowd);
    pthread_t thread;

    if (!crowd)
        run_fail("out of memory");
    *crowd = (struct crowd){.request_len = request_len, .stop = true};
    pthread_barrier_init(&crowd->turn, NULL, callers + 1);
    for (unsigned i = 0; i < callers; i++)
        if (pthread_create(&thread, NULL, call_in_turns, crowd) != 0)
            run_fail("cannot start %u threads", callers);
    pthread_barrier_wait(&crowd->turn);
    return crowd;
}

uint64_t crowd_call(struct crowd *crowd, unsigned ms)
{
    STORE_ORDERED(&crowd->calls, 0);
    STORE_ORDERED(&crowd->stop, false);
    pthread_barrier_wait(&crowd->turn);
    run_sleep_ms(ms);
    STORE_ORDERED(&crowd->stop, true);
    pthread_barrier_wait(&crowd->turn);
    return LOAD_ORDERED(&crowd->calls);
}
