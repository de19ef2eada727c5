/* How a caller waits for its task pages: it spins while that pays, and otherwise sleeps. */
#include "client-sdk/direct.h"

enum {
    HOLD_OFF_UNIT = 2, /* one cpu_settle */
    HOLD_OFF_RISE = 4, /* it falls by 1, so about one first look in this many comes too soon */
    LONGEST_HOLD_OFF = 256 * HOLD_OFF_UNIT,
    NEAR_MISS_LOOKS = 24,
};

struct awaited {
    const struct direct *direct;
    const struct call *wanted;
    uint32_t looks;
};

static bool is_ready(void *argument)
{
    struct awaited *awaited = argument;

    awaited->looks++;
    return mesh_direct_has_ended(awaited->direct, awaited->wanted);
}

/*
 * A look at a running call takes its line away from the node, which has to fetch it again in order
 * to answer. So we learn how long quick calls take, and look first when most would have ended.
 */
static enum spin_outcome spin_for_one(struct direct *direct, const struct call *call)
{
    struct awaited awaited = {direct, call, 0};

    lease_prefetch_spare(direct->lease);
    for (uint32_t i = 0; i < direct->hold_off / HOLD_OFF_UNIT; i++)
        cpu_settle();
    __builtin_prefetch(call->page->page->response);
    enum spin_outcome outcome = mesh_spin_until(&direct->spin, is_ready, &awaited);
    if (awaited.looks <= 1 || awaited.looks > NEAR_MISS_LOOKS)
        direct->hold_off -= direct->hold_off > 0;
    else if (direct->hold_off < LONGEST_HOLD_OFF)
        direct->hold_off += HOLD_OFF_RISE;
    /* A node was awake, so our last wait may have been long only for want of a CPU. */
    if (outcome == SPIN_SKIPPED && !direct->woke_a_node)
        return mesh_spin_briefly(&direct->spin, is_ready, &awaited);
    return outcome;
}

/* For the same reason we first let the node get ahead, by a small share of its calls. */
static enum spin_outcome spin_for_many(struct direct *direct, const struct call *wanted)
{
    size_t pages_out = direct->lease->page_count - direct->lease->spare_count;

    for (size_t i = mesh_spin_is_off(&direct->spin) ? 0 : pages_out; i > 1; i--)
        cpu_relax();
    return mesh_spin_until(&direct->spin, is_ready, &(struct awaited){direct, wanted, 0});
}

bool mesh_direct_spin(struct direct *direct, const struct call *wanted)
{
    const struct call *newest = TAILQ_LAST(&direct->base.in_flight, call_list);
    enum spin_outcome outcome =
        newest == TAILQ_FIRST(&direct->base.in_flight) && !newest->params.is_stream
            ? spin_for_one(direct, newest)
            : spin_for_many(direct, wanted);

    /* We trusted a node that said it was searching, and it has not come. */
    if (outcome == SPIN_FAILED && !direct->woke_a_node &&
        page_stage(LOAD_RELAXED(&newest->page->page->state)) == PAGE_QUEUED)
        mesh_doorbell_nudge(&direct->lease->bells->bell);
    return outcome == SPIN_DONE;
}

void mesh_direct_sleep(struct direct *direct, const struct call *wanted, uint64_t until)
{
    struct page *bell_page = direct->lease->pages[0].page;
    uint32_t rings = mesh_page_ask_for_wake(bell_page);
    struct timespec when = clock_timespec(until);

    if (!mesh_direct_has_ended(direct, wanted))
        futex_wait(&bell_page->rings, rings, FUTEX_BITSET_MATCH_ANY, &when);
    STORE_RELAXED(&bell_page->waiting, 0);
}
