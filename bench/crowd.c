#include "bench/crowd.h"

#include "abi/atomics.h"
#include "bench/house.h"
#include "bench/run.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct crowd {
    const struct crowd_way *way;
    pthread_barrier_t turn;
    size_t request_len;
    uint64_t calls;
    bool stop;
};

static void *open_client(void)
{
    return house_open(0);
}

static void call_program(void *client, const void *request, size_t len, struct answer *answer)
{
    const mesh_reply *reply;

    if (mesh_client_call(client, 0, request, len, -1, &reply) != MESH_CALL_OK)
        run_fail("a call ended as %s: %s", mesh_status_name(reply->status), reply->message);
    if (reply->len == sizeof *answer)
        memcpy(answer, reply->data, sizeof *answer);
}

const struct crowd_way crowd_mesh_way = {open_client, call_program};

void crowd_call_once(const struct crowd_way *way, void *connection, void *request, size_t len,
                     uint64_t serial)
{
    struct answer answer = {0};

    payload_write(request, len, serial);
    way->call(connection, request, len, &answer);
    if (!payload_check(&answer, len, serial))
        run_fail("wrong reply to one of a crowd");
}

static void *call_in_turns(void *argument)
{
    struct crowd *crowd = argument;
    void *connection = crowd->way->connect();
    void *request = malloc(crowd->request_len);
    uint64_t serial = (uintptr_t)request; /* unlike any other caller's */

    run_check(request != NULL, "allocate a request");
    for (;;) {
        uint64_t first = serial;

        do
            crowd_call_once(crowd->way, connection, request, crowd->request_len, ++serial);
        while (!LOAD_RELAXED(&crowd->stop));
        ADD_ORDERED(&crowd->calls, serial - first);
        pthread_barrier_wait(&crowd->turn); /* this one has ended */
        pthread_barrier_wait(&crowd->turn); /* and the next begins */
    }
    return NULL;
}

struct crowd *crowd_gather(const struct crowd_way *way, unsigned callers, size_t request_len)
{
    struct crowd *crowd = malloc(sizeof *crowd);
    pthread_t thread;

    if (!crowd)
        run_fail("out of memory");
    *crowd = (struct crowd){.way = way, .request_len = request_len, .stop = true};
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
