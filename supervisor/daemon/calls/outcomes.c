#include "daemon/calls/outcomes.h"

#include "base/array.h"
#include "base/date.h"
#include "base/text.h"

#define STATUS(name) MESHPB__STATUS__##name

#define QUICKEST_CALL_NS 20
#define LONGEST_RISE_NS  (UINT64_C(1) << 50) /* of a sum of times: two weeks */

MESH_STATIC_ASSERT((int)TALLY_CANCELLED == (int)STATUS(DISCONNECTED) + 1, "it follows the others");

/* What each may count. Only we know of a crash, and only a node of an answer. */
static const uint32_t of_nodes[] = {STATUS(OK), STATUS(FAILED), STATUS(TIMED_OUT), TALLY_CANCELLED};
static const struct {
    uint32_t verdict;
    const char *message;
} of_callers[] = {
    {STATUS(TIMED_OUT), "timed out before it could start"},
    {STATUS(NOT_RUNNING), "the program was not running"},
    {STATUS(TOO_LARGE), "the request was larger than request_bytes"},
    {STATUS(BUSY), "all of its task pages were leased"},
    {TALLY_CANCELLED, NULL},
};

static void note_failure(struct outcomes *outcomes, uint64_t at, uint32_t status,
                         const char *message)
{
    struct failure *last = &outcomes->last_failure;

    if (at < last->at)
        return;
    last->at = at;
    last->time_ms = date_now_ms() - (clock_now() - at) / NS_PER_MS;
    last->status = (Meshpb__Status)status;
    text_escape(last->message, sizeof last->message, message, strlen(message));
}

void outcomes_count(struct outcomes *outcomes, const struct verdict *verdict)
{
    char message[TASK_MESSAGE_BYTES];

    if (verdict->status == STATUS(MOVED)) /* it will come again */
        return;
    outcomes->tally.verdicts[verdict->status]++;
    if (verdict->status == STATUS(OK))
        return;
    verdict_describe(verdict, false, message, sizeof message);
    note_failure(outcomes, clock_now(), verdict->status, message);
}

/* One look at a channel's words. */
struct look {
    struct outcomes *outcomes;
    uint64_t before, now; /* the first dates what has no time of its own */
    uint64_t most_calls;
};

/* Whether the total rose. */
static bool follow(uint64_t *total, uint64_t *seen, const uint64_t *word, uint64_t most)
{
    uint64_t rise = LOAD_ACQUIRE(word) - *seen;

    if (rise == 0)
        return false;
    *seen += rise;
    *total += rise <= most ? rise : 0;
    return rise <= most;
}

static void follow_times(const struct look *look, struct tally_times *total,
                         struct tally_times *seen, const struct tally_times *words)
{
    follow(&total->sum_ns, &seen->sum_ns, &words->sum_ns, LONGEST_RISE_NS);
    for (size_t i = 0; i < TALLY_BUCKETS; i++)
        follow(&total->buckets[i], &seen->buckets[i], &words->buckets[i], look->most_calls);
}

static void follow_node(const struct look *look, struct tally *seen, const struct node_tally *node)
{
    struct tally *total = &look->outcomes->tally;
    struct tally_failure failure;

    for (const uint32_t *v = of_nodes; v < of_nodes + ARRAY_LEN(of_nodes); v++) {
        if (!follow(&total->verdicts[*v], &seen->verdicts[*v], &node->counts.verdicts[*v],
                    look->most_calls))
            continue;
        if (*v == STATUS(TIMED_OUT))
            note_failure(look->outcomes, look->before, *v, "timed out");
        else if (*v == STATUS(FAILED) && tally_read_failure(&node->failure, &failure))
            note_failure(look->outcomes, clock_earlier(failure.at, look->now), *v, failure.message);
    }
    follow_times(look, &total->running, &seen->running, &node->counts.running);
    follow_times(look, &total->queued, &seen->queued, &node->counts.queued);
}

void outcomes_gather(struct outcomes *outcomes, struct seen_tallies *seen,
                     const struct task_file *file, const struct bell_file *bells, uint32_t nodes)
{
    uint64_t now = clock_now(), before = seen->looked ? seen->looked : now;
    /* With a second to spare, since they go on while we look. */
    const struct look look = {outcomes, now - clock_earlier(now - before, NS_PER_S), now,
                              (now - before + NS_PER_S) / QUICKEST_CALL_NS};

    seen->looked = now;
    for (size_t i = 0; i < ARRAY_LEN(of_callers); i++) {
        uint32_t v = of_callers[i].verdict;

        if (follow(&outcomes->tally.verdicts[v], &seen->unserved[v], &bells->unserved[v],
                   look.most_calls) &&
            of_callers[i].message)
            note_failure(outcomes, look.before, v, of_callers[i].message);
    }
    for (uint32_t node = 0; node < nodes; node++)
        follow_node(&look, &seen->nodes[node], &file->tallies[node]);
}

bool outcomes_callers_have_counted(const struct seen_tallies *seen, const struct bell_file *bells)
{
    for (size_t i = 0; i < ARRAY_LEN(of_callers); i++)
        if (LOAD_RELAXED(&bells->unserved[of_callers[i].verdict]) !=
            seen->unserved[of_callers[i].verdict])
            return true;
    return false;
}

static struct share share_so_far(const struct outcomes *outcomes)
{
    struct share share = {0};

    for (size_t v = STATUS(FAILED); v < TALLY_CANCELLED; v++)
        share.failures += outcomes->tally.verdicts[v];
    share.calls = share.failures + outcomes->tally.verdicts[STATUS(OK)];
    return share;
}

void outcomes_tick(struct outcomes *outcomes)
{
    outcomes->at_tick[outcomes->ticks++ % OUTCOMES_RECENT_TICKS] = share_so_far(outcomes);
}

struct share outcomes_recent(const struct outcomes *outcomes)
{
    struct share now = share_so_far(outcomes);
    struct share then = outcomes->at_tick[outcomes->ticks % OUTCOMES_RECENT_TICKS];

    return (struct share){now.calls - then.calls, now.failures - then.failures};
}
