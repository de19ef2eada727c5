/* 64-byte records from one process to another: through a pipe, and through ZeroMQ PUSH and PULL. */
#include "abi/clock.h"
#include "bench/family.h"
#include "bench/house.h"
#include "bench/payload.h"
#include "bench/report.h"
#include "bench/rows.h"
#include "bench/run.h"

#include <unistd.h>
#include <zmq.h>

enum {
    ROUNDS = 41,
    RECORDS = 200000, /* in a turn */
};

static mesh_client *producer, *consumer;
static void *to_pusher, *from_pusher;

static void check(bool ok, const char *action)
{
    if (!ok)
        run_fail("ZeroMQ cannot %s: %s", action, zmq_strerror(zmq_errno()));
}

static void *open_socket(void *context, int type, const char *name,
                         int (*attach)(void *, const char *))
{
    char address[PATH_MAX];
    void *socket = zmq_socket(context, type);
    int room = PAYLOAD_PIPE_ROOM;

    run_path(address, "ipc://%s/%s", run_folders.temp, name);
    check(socket && zmq_setsockopt(socket, ZMQ_SNDHWM, &room, sizeof room) == 0 &&
              zmq_setsockopt(socket, ZMQ_RCVHWM, &room, sizeof room) == 0 &&
              attach(socket, address) == 0,
          "open a socket");
    return socket;
}

static pid_t start_pusher(void)
{
    pid_t pid = child_fork();

    if (pid > 0)
        return pid;
    void *context = zmq_ctx_new();
    void *orders = open_socket(context, ZMQ_PULL, "orders", zmq_connect);
    void *records = open_socket(context, ZMQ_PUSH, "records", zmq_connect);
    for (struct answer record; zmq_recv(orders, NULL, 0, 0) >= 0;) {
        for (uint32_t serial = 0; serial < RECORDS; serial++) {
            payload_write(&record, sizeof record, serial);
            check(zmq_send(records, &record, sizeof record, 0) >= 0, "send");
        }
    }
    _exit(1);
}

static void turn_of_zmq(void)
{
    struct answer record;

    check(zmq_send(to_pusher, "", 0, 0) >= 0, "send");
    for (uint32_t serial = 0; serial < RECORDS; serial++) {
        check(zmq_recv(from_pusher, &record, sizeof record, 0) == sizeof record, "receive");
        if (!payload_is_record(&record, serial))
            run_fail("ZeroMQ delivered a wrong record");
    }
}

static void turn_of_ours(void)
{
    const mesh_reply *pushed, *popped;

    mesh_client_submit_task(consumer, PAYLOAD_OP_POP, RECORDS, -1);
    mesh_client_task(producer, PAYLOAD_OP_PUSH, RECORDS, -1, &pushed);
    popped = mesh_client_next(consumer, -1);
    if (pushed->result != RECORDS || !popped || popped->result != RECORDS)
        run_fail("the pipe lost a record, or delivered a wrong one");
}

static void take_turn(void (*turn)(void), const struct family *family, struct result *result)
{
    uint64_t cpu = family_cpu_ns(family), start = clock_now();

    turn();
    result->round_ns[result->rounds++] = (double)(clock_now() - start) / RECORDS;
    result->cpu_ns += (double)(family_cpu_ns(family) - cpu) / RECORDS / ROUNDS;
}

static pid_t start_ours(void)
{
    house_add(1, "worker", 1, "feeds = [\"bench-0:bench\"]\n");
    pid_t supervisor = house_start(
        1, 1, "view_bytes = 0x130000\ninbox = \"0:16384:64\"\ninbox_type = \"bench\"\n");

    consumer = house_open(0);
    producer = house_open(1);
    return supervisor;
}

void row_pipe(unsigned nodes)
{
    void (*const turns[])(void) = {turn_of_ours, turn_of_zmq};
    struct result results[] = {{.name = "meshvisor"}, {.name = "ZeroMQ"}};
    const pid_t roots[] = {start_ours(), start_pusher()};
    struct family families[2] = {0};
    void *context = zmq_ctx_new();

    (void)nodes;
    to_pusher = open_socket(context, ZMQ_PUSH, "orders", zmq_bind);
    from_pusher = open_socket(context, ZMQ_PULL, "records", zmq_bind);
    for (int side = 0; side < 2; side++) {
        turns[side]();
        family_add_tree(&families[side], roots[side]);
        family_add(&families[side], getpid());
    }
    for (int i = 0; i < 2 * ROUNDS; i++) {
        int side = (i + i / 2) % 2;

        take_turn(turns[side], &families[side], &results[side]);
    }
    for (int side = 0; side < 2; side++) {
        struct result sorted = results[side];

        results[side].p99_ns = report_quantile(sorted.round_ns, sorted.rounds, 0.99);
    }
    report_ours(&results[0], UNIT_RATE);
    report_peer(&results[0], &results[1], UNIT_RATE, (struct target){"at least 5", 5});
}
