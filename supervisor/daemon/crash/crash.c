#include "daemon/crash/crash.h"

#include "base/array.h"

#include <mesh/abi/fault.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

struct crash *crashes_add(struct crashes *crashes)
{
    struct crash **place = &crashes->earlier[crashes->count % CRASHES_KEPT];

    if (crashes->count++ > 0 && (*place || (*place = malloc(sizeof **place))))
        **place = crashes->last;
    return &crashes->last;
}

const struct crash *crashes_find(const struct crashes *crashes, uint64_t id)
{
    for (size_t i = 0; i < CRASHES_KEPT; i++)
        if (crashes->earlier[i] && crashes->earlier[i]->id == id)
            return crashes->earlier[i];
    return crashes->count > 0 && crashes->last.id == id ? &crashes->last : NULL;
}

void crashes_free(struct crashes *crashes)
{
    for (size_t i = 0; i < CRASHES_KEPT; i++)
        free(crashes->earlier[i]);
}

const char *crash_cause_name(enum crash_cause cause)
{
    static const char *const names[] = {
        [CRASH_NONE] = "none",
        [CRASH_EXIT] = "exit",
        [CRASH_SIGNAL] = "signal",
        [CRASH_FAULT] = "fault",
        [CRASH_NOT_READY] = "not_ready",
        [CRASH_SPAWN] = "spawn",
        [CRASH_DAMAGE] = "damage",
        [CRASH_PROTOCOL] = "protocol",
        [CRASH_OVERDUE] = "task_timeout",
        [CRASH_OUT_OF_MEMORY] = "out_of_memory",
        [CRASH_ABANDONED] = "abandoned",
        [CRASH_PAST_LIMIT] = "task_timeout",
    };

    return names[cause];
}

void crash_fill_report(const struct crash *crash, Meshpb__CrashReport *report,
                       struct backtrace_message *room)
{
    report->id = crash->id;
    report->cause = (char *)crash_cause_name(crash->cause);
    report->message = (char *)crash->message;
    report->pid = crash->pid;
    report->signal = crash->signal;
    report->status = crash->status;
    report->time_ms = crash->time_ms;
    report->output = (char *)crash->output;
    report->backtrace = backtrace_to_message(&crash->backtrace, room);
}

void crash_describe_fault(char *out, size_t size, uint32_t word)
{
    static const char *const meanings[] = {
        [MESH_FAULT_VIEW_BOUNDS] = "VIEW_BOUNDS: out of bounds or misaligned at offset",
        [MESH_FAULT_PEER_VIEW] = "PEER_VIEW: `reads` does not allow that access to slot",
        [MESH_FAULT_RESP_BOUNDS] = "RESP_BOUNDS: the response cannot hold a length of",
        [MESH_FAULT_PIPE] = "PIPE: not connected, or the wrong size, for slot",
        [MESH_FAULT_SHARED_BOUNDS] = "SHARED_BOUNDS: out of bounds or misaligned at offset",
    };
    uint32_t code = word & 0xff;

    if (code < ARRAY_LEN(meanings) && meanings[code])
        snprintf(out, size, "had a fault (%s %u)", meanings[code], word >> 8);
    else
        snprintf(out, size, "had a fault (code %u, detail %u)", code, word >> 8);
}

void crash_describe_end(char *out, size_t size, int wait_status)
{
    if (WIFEXITED(wait_status))
        snprintf(out, size, "exited with status %d", WEXITSTATUS(wait_status));
    else if (sigabbrev_np(WTERMSIG(wait_status)))
        snprintf(out, size, "died of SIG%s", sigabbrev_np(WTERMSIG(wait_status)));
    else
        snprintf(out, size, "died of signal %d", WTERMSIG(wait_status));
}
