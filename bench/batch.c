#include "bench/batch.h"

#include "abi/clock.h"
#include "bench/run.h"

#include <inttypes.h>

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

uint64_t batch_run(const struct peer *peer, const struct work *work, size_t calls, double *each_ns)
{
    uint64_t start = clock_now();

    run_in_turn(peer, work, calls, each_ns);
    return clock_now() - start;
}
