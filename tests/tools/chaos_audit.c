/* Goes through the ledger, once nothing writes to it any more. */
#include "tests/tools/chaos.h"

#include <inttypes.h>
#include <mesh/client.h>
#include <stdio.h>

/* Returns what is wrong with an entry, if anything. */
static const char *audit_entry(const struct cast *cast, struct entry entry)
{
    if (entry.program == 0)
        return entry.runs > 0 ? "it was never sent" : NULL;
    if (entry.verdict == VERDICT_NONE)
        return "it has no verdict";
    if (entry.runs > 1 + cast->programs[entry.program - 1].retries)
        return "that is more than its retries allow";
    if (entry.verdict != VERDICT_ORPHANED && !entry.started && entry.runs > 0)
        return "its reply said that it never started";
    if (entry.verdict == 1 + MESH_CALL_OK && entry.was_told)
        return "it was answered by a task that knew itself cancelled";
    return entry.verdict == 1 + MESH_CALL_OK && entry.runs == 0 ? "it was answered" : NULL;
}

void audit_calls(const struct site *site)
{
    struct ledger *ledger = site->ledger;
    uint64_t verdicts[UINT8_MAX + 1] = {0}, retried = 0, withdrawn = 0, told = 0;

    for (uint32_t call = 1; call <= ledger->last_call; call++) {
        struct entry entry = ledger->entries[call];
        const char *problem = audit_entry(site->cast, entry);

        if (problem)
            ledger_complain(ledger, "call %u ran %u times, and %s", call, entry.runs, problem);
        verdicts[entry.verdict]++;
        retried += entry.runs > 1;
        told += entry.was_told;
        withdrawn += entry.verdict == 1 + MESH_CALL_TIMED_OUT && !entry.started;
    }
    printf("calls %u\n", ledger->last_call);
    for (mesh_status status = MESH_CALL_OK; status <= MESH_CALL_TIMED_OUT; status++)
        printf("%s %" PRIu64 "\n", mesh_status_name(status), verdicts[1 + status]);
    printf("cancelled %" PRIu64 "\ntold %" PRIu64 "\n", verdicts[VERDICT_CANCELLED], told);
    printf("orphaned %" PRIu64 "\nwithdrawn %" PRIu64 "\nretried %" PRIu64 "\ncomplaints %u\n",
           verdicts[VERDICT_ORPHANED], withdrawn, retried, ledger->complaints);
}
