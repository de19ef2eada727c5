/* Sets the supervisor's counters and pipes against the ledger. */
#include "abi/atomics.h"
#include "tests/soak/soak.h"

#include <inttypes.h>
#include <mesh/client.h>
#include <stdio.h>

static bool is_past_wrap(uint64_t word)
{
    return word <= INT32_MAX;
}

bool audit_has_wrapped(const struct site *site)
{
    const Meshpb__Reply *reply = administrator_ask(site, MESHPB__COMMAND__STATUS, "", 0);
    bool wrapped = true;

    for (size_t i = 0; i < reply->n_programs; i++)
        wrapped &= is_past_wrap(reply->programs[i]->counters[0]->bits);
    reply = administrator_ask(site, MESHPB__COMMAND__PIPES, "", 0);
    for (size_t i = 0; i < reply->n_pipes; i++)
        wrapped &= is_past_wrap(reply->pipes[i]->pushed);
    return wrapped;
}

/* A run is counted just after it is entered, and long before it is answered. */
void audit_counters(const struct site *site)
{
    struct ledger *ledger = site->ledger;
    uint64_t runs[1 + MESH_PROG_SLOTS] = {0}, answers[1 + MESH_PROG_SLOTS] = {0}, wraps = 0;
    uint64_t crashes = 0;

    for (uint32_t call = 1; call <= ledger->last_call; call++) {
        struct entry entry = ledger->entries[call];

        runs[entry.program] += entry.runs;
        answers[entry.program] += entry.verdict == 1 + MESH_CALL_OK;
    }
    for (uint32_t i = 0; i < site->cast->count; i++) {
        const char *name = site->cast->programs[i].name;
        const Meshpb__Program *metrics =
            administrator_ask(site, MESHPB__COMMAND__METRICS, name, 0)->programs[0];
        uint64_t total = metrics->counters[0]->bits;

        crashes += metrics->totals->crashes;
        if (total < answers[1 + i] || total > runs[1 + i])
            ledger_complain(ledger,
                            "%s counted %" PRIu64 " runs, of %" PRIu64 " with %" PRIu64 " answers",
                            name, total, runs[1 + i], answers[1 + i]);
        wraps += administrator_ask(site, MESHPB__COMMAND__STATUS, name, 0)
                     ->programs[0]
                     ->counters[0]
                     ->bits < total;
    }
    printf("worker_crashes %" PRIu64 "\ncounter_wraps %" PRIu64 "\n", crashes, wraps);
}

static const Meshpb__Reply *await_empty_inboxes(const struct site *site)
{
    for (uint64_t end = clock_now() + PATIENCE_NS;; nap(10000)) {
        const Meshpb__Reply *reply = administrator_ask(site, MESHPB__COMMAND__METRICS, "", 0);
        const char *blocked = NULL;

        for (size_t i = 0; i < reply->n_programs; i++)
            if (reply->programs[i]->inbox && reply->programs[i]->inbox->waiting > 0)
                blocked = reply->programs[i]->name;
        if (blocked && clock_now() <= end)
            continue;
        if (blocked)
            ledger_complain(site->ledger, "the inbox of %s is blocked", blocked);
        return reply;
    }
}

void audit_pipes(const struct site *site)
{
    const Meshpb__Reply *reply = await_empty_inboxes(site);
    uint64_t holes = 0, wraps = 0;

    for (size_t i = 0; i < reply->n_programs; i++) {
        const Meshpb__Pipe *inbox = reply->programs[i]->inbox;

        holes += inbox ? inbox->skipped : 0;
        wraps += inbox && inbox->pushed < inbox->pushed_total;
    }
    printf("holes_skipped %" PRIu64 "\npipe_wraps %" PRIu64 "\n", holes, wraps);
}

/* The consumers have looked for torn and repeated records. Only a death in a pop may lose one. */
void audit_records(struct ledger *ledger)
{
    uint64_t popped = 0, lost = 0;

    for (uint32_t call = 1; call <= ledger->last_call; call++) {
        struct entry entry = ledger->entries[call];

        popped += (unsigned)__builtin_popcount(entry.popped);
        lost += (unsigned)__builtin_popcount(entry.pushed & ~(unsigned)entry.popped);
    }
    if (lost > ledger->pops_under_way)
        ledger_complain(ledger, "more records were lost than deaths explain");
    printf("records %" PRIu64 "\nrecords_lost %" PRIu64 "\ndeaths_in_a_pop %u\n", popped, lost,
           ledger->pops_under_way);
}
