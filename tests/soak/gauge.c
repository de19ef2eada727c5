/* Linked into the soak's supervisor, this reports what /proc cannot tell. */
#include "abi/atomics.h"
#include "base/array.h"
#include "daemon/program/supervisor.h"
#include "tests/tools/ledger.h"

#include <malloc.h>
#include <stdlib.h>

/* Only under AddressSanitizer, which has a heap of its own. */
__attribute__((weak, visibility("default"))) size_t __sanitizer_get_current_allocated_bytes(void);

void __real_logs_tick(struct logs *logs), __wrap_logs_tick(struct logs *logs);

static size_t heap_bytes(void)
{
    if (__sanitizer_get_current_allocated_bytes)
        return __sanitizer_get_current_allocated_bytes();

    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

/* A page stays in its file after its lease, until its call has ended and it has been trimmed. */
static uint64_t leased_pages(const struct supervisor *supervisor)
{
    uint64_t count = 0;

    for (size_t slot = 0; slot < MESH_PROG_SLOTS; slot++) {
        const struct program *program = supervisor->programs[slot];
        const struct direct *direct =
            program ? channel_paths(program->pool->channel, NULL).direct : NULL;

        for (uint32_t i = 0; direct && i < direct->count; i++)
            count += direct->records[i].user != NULL;
    }
    return count;
}

static bool is_at_rest(const struct host *host)
{
    return logs_written(&host->logs) && host->logs.readers.unfinished == 0 &&
           host->disk.unfinished == 0 && host->state.thread.unfinished == 0 &&
           host->reports.thread.unfinished == 0;
}

void __wrap_logs_tick(struct logs *logs)
{
    static struct ledger *ledger;
    const struct supervisor *supervisor = CONTAINER_OF(logs, struct supervisor, host.logs);
    const char *path = getenv(LEDGER_VARIABLE);

    if (path && !ledger)
        ledger = ledger_map(path);
    if (ledger && is_at_rest(&supervisor->host)) {
        STORE_ORDERED(&ledger->gauge.heap_bytes, heap_bytes());
        STORE_ORDERED(&ledger->gauge.leased_pages, leased_pages(supervisor));
        ADD_ORDERED(&ledger->gauge.readings, 1);
    }
    __real_logs_tick(logs);
}
