/* The rows that time calls: who takes part in each, with what work, and the targets. */
#include "base/array.h"
#include "bench/house.h"
#include "bench/network.h"
#include "bench/roudi.h"
#include "bench/rounds.h"
#include "bench/rows.h"
#include "bench/run.h"

/* Ours is the first side. */
static void print(const struct side *sides, size_t count, enum unit unit)
{
    report_ours(&sides[0].result, unit);
    for (size_t i = 1; i < count; i++)
        report_peer(&sides[0].result, &sides[i].result, unit, sides[i].target);
}

static void compare_times(struct side *sides, size_t count, struct work work)
{
    rounds_run(sides, count, &work);
    print(sides, count, UNIT_TIME);
}

void row_ring(unsigned nodes)
{
    struct side sides[] = {{.peer = &peer_ring}, {.peer = &peer_zmq, .target = {"at most 1", 1}}};

    (void)nodes;
    compare_times(sides, ARRAY_LEN(sides), (struct work){.len = PAYLOAD_SMALL, .nodes = 1});
}

/* iceoryx is the last side, and drops out if we cannot have an iox-roudi of our own. */
static size_t sides_that_can_run(size_t count)
{
    return roudi_await() ? count : count - 1;
}

/* With --against it is one more side, for which `sides` has room. Returns how many there are. */
static size_t add_other_version(struct side *sides, size_t count, struct target target)
{
    if (!run_folders.against[0])
        return count;
    sides[count] = (struct side){.peer = &peer_other_version, .target = target};
    return count + 1;
}

void row_roundtrip(unsigned nodes)
{
    struct side sides[] = {{.peer = &peer_direct},
                           {.peer = &peer_floor, .target = {"at most 3", 3}},
                           {.peer = &peer_socket},
                           {.peer = &peer_zmq},
                           {.peer = &peer_iceoryx, .target = {"at most 1/7", 1.0 / 7}},
                           {0}};
    size_t count = sides_that_can_run(ARRAY_LEN(sides) - 1);

    compare_times(sides, add_other_version(sides, count, (struct target){"at most 0.85", 0.85}),
                  (struct work){.len = PAYLOAD_SMALL, .nodes = nodes});
}

void row_sandboxed(unsigned nodes)
{
    struct side sides[] = {{.peer = &peer_sandboxed},
                           {.peer = &peer_direct, .target = {"at most 1.15", 1.15}}};

    (void)nodes;
    if (house_can_sandbox())
        compare_times(sides, ARRAY_LEN(sides), (struct work){.len = PAYLOAD_SMALL, .nodes = 1});
}

void row_pipelined(unsigned nodes)
{
    struct side sides[] = {{.peer = &peer_direct},
                           {.peer = &peer_socket, .target = {"at least 4", 4}},
                           {.peer = &peer_zmq, .target = {"at least 4", 4}},
                           {.peer = &peer_iceoryx, .target = {"at least 12", 12}},
                           {0}};
    size_t count = sides_that_can_run(ARRAY_LEN(sides) - 1);
    size_t all = add_other_version(sides, count, (struct target){"at least 0.85", 0.85});

    rounds_run(sides, all, &(struct work){.len = PAYLOAD_SMALL, .nodes = nodes, .pipelined = true});
    print(sides, all, UNIT_RATE);
}

void row_large(unsigned nodes)
{
    struct side sides[] = {{.peer = &peer_direct},
                           {.peer = &peer_socket},
                           {.peer = &peer_zmq},
                           {.peer = &peer_iceoryx, .target = {"at most 1", 1}},
                           {0}};
    size_t count = sides_that_can_run(ARRAY_LEN(sides) - 1);

    compare_times(sides, add_other_version(sides, count, (struct target){"at most 1.15", 1.15}),
                  (struct work){.len = PAYLOAD_LARGE, .nodes = nodes});
}

static void compare_with_socket(struct work work, struct target target)
{
    struct side sides[] = {{.peer = &peer_direct}, {.peer = &peer_socket, .target = target}};

    compare_times(sides, ARRAY_LEN(sides), work);
}

void row_sparse(unsigned nodes)
{
    compare_with_socket((struct work){.len = PAYLOAD_SMALL, .nodes = nodes, .gap_ms = 10},
                        (struct target){"at most 1", 1});
}

void row_one_core(unsigned nodes)
{
    compare_with_socket((struct work){.len = PAYLOAD_SMALL, .nodes = nodes},
                        (struct target){"at most 1.25", 1.25});
}

void row_python(unsigned nodes)
{
    struct side sides[] = {{.peer = &peer_python},
                           {.peer = &peer_pool, .target = {"at most 1/20", 1.0 / 20}}};

    if (peer_python_usable())
        compare_times(sides, ARRAY_LEN(sides), (struct work){.len = PAYLOAD_SMALL, .nodes = nodes});
}

static void compare_with_echo(const struct peer *ours, struct target target)
{
    struct side sides[] = {{.peer = ours}, {.peer = &peer_echo, .target = target}};

    network_start();
    compare_times(sides, ARRAY_LEN(sides), (struct work){.len = PAYLOAD_SMALL, .nodes = 1});
}

void row_remote(unsigned nodes)
{
    (void)nodes;
    compare_with_echo(&peer_remote, (struct target){"at most 1.3", 1.3});
}

void row_lockstep(unsigned nodes)
{
    (void)nodes;
    compare_with_echo(&peer_group, (struct target){"at most 2", 2});
}
