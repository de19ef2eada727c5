/* A lockstep group of two. Its "call" is a round, and one task on each member runs a batch. */
#include "abi/clock.h"
#include "bench/network.h"
#include "bench/peer.h"
#include "bench/run.h"

enum {
    MEMBERS = 2
};

static mesh_client *members[MEMBERS];

static pid_t start(const struct work *work)
{
    return network_start_machines(MEMBERS, true, work->nodes, "peer = \"lockstep\"\n");
}

static void connect_to_members(const struct work *work)
{
    (void)work;
    for (unsigned i = 0; i < MEMBERS; i++)
        members[i] = network_open(i);
}

static uint64_t time_rounds(uint32_t rounds)
{
    uint64_t start = clock_now();

    for (unsigned i = 0; i < MEMBERS; i++)
        mesh_client_submit_task(members[i], PAYLOAD_OP_ROUNDS, rounds, -1);
    for (unsigned i = 0; i < MEMBERS; i++) {
        const mesh_reply *reply = mesh_client_next(members[i], -1);

        if (reply->status != MESH_CALL_OK || reply->result != rounds)
            run_fail("rank %u got %u of %u sums right: %s", i, reply->result, rounds,
                     reply->message);
    }
    return clock_now() - start;
}

/* A round that is timed by itself has a task to itself. */
static uint64_t batch(size_t calls, double *each_ns)
{
    uint64_t start = clock_now();

    if (!each_ns)
        return time_rounds((uint32_t)calls);
    for (size_t i = 0; i < calls; i++)
        each_ns[i] = (double)time_rounds(1);
    return clock_now() - start;
}

const struct peer peer_group = {.name = "meshvisor",
                                .start = start,
                                .connect = connect_to_members,
                                .batch = batch,
                                .helper = network_server};
