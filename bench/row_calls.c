/* The rows that time calls: who takes part in each, with what work, and the targets. */
#include "base/array.h"
#include "bench/rounds.h"
#include "bench/rows.h"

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
