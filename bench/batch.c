#include "bench/batch.h"

#include "abi/clock.h"
#include "bench/run.h"

#include <inttypes.h>

/* A call in flight. Its serial, modulo PEER_MAX_IN_FLIGHT, is its place among them. */
struct flight {
    uint64_t serial, id, start;
};

/* Never repeats, so an old answer is never right. */
static uint64_t last_serial;

static void check(const struct peer *peer, const struct answer *answer, size_t len, uint64_t serial)
{
    if (!payload_check(answer, len, serial))
        run_fail("wrong reply from %s to request %" PRIu64, peer->name, serial);
}

static void call(const struct peer *peer, size_t len)
{
    uint64_t serial = ++last_serial;
    struct answer answer;

    if (peer->call != NULL) {
        peer->call(serial, len, &answer);
    } else {
        peer->send(serial, len);
        peer->receive(&answer);
    }
    check(peer, &answer, len, serial);
}

static void run_in_turn(const struct peer *peer, const struct work *work, size_t calls,
                        double *each_ns)
{
    for (size_t i = 0; i < calls; i++) {
        if (work->gap_ms > 0)
            run_sleep_ms(work->gap_ms);
        uint64_t start = each_ns != NULL ? clock_now() : 0;
        call(peer, work->len);
        if (each_ns != NULL)
            each_ns[i] = (double)(clock_now() - start);
    }
}

static void launch(const struct peer *peer, struct flight *flights, size_t place, bool timed)
{
    struct flight *flight = &flights[place];

    last_serial += PEER_MAX_IN_FLIGHT;
    flight->serial = last_serial - last_serial % PEER_MAX_IN_FLIGHT + place;
    flight->start = timed ? clock_now() : 0;
    flight->id = peer->send(flight->serial, PAYLOAD_SMALL);
}

/* Answers come in any order. Returns the place that this one frees. */
static size_t land(const struct peer *peer, struct flight *flights)
{
    struct answer answer;
    uint64_t id = peer->receive(&answer);
    size_t place = payload_serial(&answer) % PEER_MAX_IN_FLIGHT;

    check(peer, &answer, PAYLOAD_SMALL, flights[place].serial);
    if (id != flights[place].id)
        run_fail("wrong reply from %s: call %" PRIu64 " got another's answer", peer->name, id);
    /* A second answer to it is now wrong. */
    flights[place].serial = 0;
    return place;
}

/* Each answer is followed at once by a new call, until all have been sent. */
static void run_pipelined(const struct peer *peer, size_t calls, double *each_ns)
{
    struct flight flights[PEER_MAX_IN_FLIGHT] = {0};
    size_t sent = 0;

    for (; sent < calls && sent < PEER_MAX_IN_FLIGHT; sent++)
        launch(peer, flights, sent, each_ns != NULL);
    for (size_t done = 0; done < calls; done++) {
        size_t place = land(peer, flights);

        if (each_ns != NULL)
            each_ns[done] = (double)(clock_now() - flights[place].start);
        if (sent++ < calls)
            launch(peer, flights, place, each_ns != NULL);
    }
}

uint64_t batch_run(const struct peer *peer, const struct work *work, size_t calls, double *each_ns)
{
    if (peer->batch != NULL)
        return peer->batch(calls, each_ns);

    uint64_t start = clock_now();
    if (work->pipelined)
        run_pipelined(peer, calls, each_ns);
    else
        run_in_turn(peer, work, calls, each_ns);
    return clock_now() - start;
}
