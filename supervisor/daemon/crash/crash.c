#include "daemon/crash/crash.h"

#include "base/array.h"
#include "base/hash.h"

#include <mesh/abi/fault.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

enum {
    TELLING_FRAMES = 12 /* enough to get past those of abort and of a C++ throw */
};

const struct crash *crashes_add(struct crashes *crashes, const struct crash *crash)
{
    struct crash **place = &crashes->earlier[crashes->count % CRASHES_KEPT];

    if (crashes->count++ > 0 && (*place || (*place = malloc(sizeof **place))))
        **place = crashes->last;
    crashes->by_cause[crash->cause]++;
    crashes->last = *crash;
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
    report->earlier_output = (char *)crash->earlier;
    report->backtrace = backtrace_to_message(&crash->backtrace, room);
}

/* A hang is caught, and a stack runs out, at any instruction. */
static bool is_at_exact_place(const Meshpb__CrashReport *report)
{
    return strcmp(report->cause, crash_cause_name(CRASH_OVERDUE)) != 0 &&
           strcmp(report->cause, crash_cause_name(CRASH_ABANDONED)) != 0 && report->backtrace &&
           report->backtrace->n_frame_offsets < STACK_FRAMES;
}

uint64_t crash_kind_of_report(const Meshpb__CrashReport *report)
{
    const Meshpb__Backtrace *stack = is_at_exact_place(report) ? report->backtrace : NULL;
    uint64_t kind = HASH_START;

    hash_mix(&kind, report->name, strlen(report->name) + 1);
    hash_mix(&kind, report->cause, strlen(report->cause));
    hash_mix(&kind, &report->signal, sizeof report->signal);
    hash_mix(&kind, &report->status, sizeof report->status);
    /* A frame in no module has only an address, which differs from one process to the next. */
    for (size_t i = 0; stack && i < stack->n_frame_offsets && i < TELLING_FRAMES; i++)
        if (i < stack->n_frame_modules && stack->frame_modules[i] != 0)
            hash_mix(&kind, &stack->frame_offsets[i], sizeof stack->frame_offsets[i]);
    return kind;
}

uint64_t crash_kind(const struct crash *crash)
{
    Meshpb__CrashReport report = MESHPB__CRASH_REPORT__INIT;
    struct backtrace_message room;

    crash_fill_report(crash, &report, &room);
    return crash_kind_of_report(&report);
}

static const struct {
    const char *name, *meaning;
} faults[] = {
    [MESH_FAULT_VIEW_BOUNDS] = {"VIEW_BOUNDS", "out of bounds or misaligned at offset"},
    [MESH_FAULT_PEER_VIEW] = {"PEER_VIEW", "`reads` does not allow that access to slot"},
    [MESH_FAULT_RESP_BOUNDS] = {"RESP_BOUNDS", "the response cannot hold a length of"},
    [MESH_FAULT_PIPE] = {"PIPE", "not connected, or the wrong size, for slot"},
    [MESH_FAULT_SHARED_BOUNDS] = {"SHARED_BOUNDS", "out of bounds or misaligned at offset"},
};

const char *crash_fault_name(uint32_t word)
{
    return (word & 0xff) < ARRAY_LEN(faults) ? faults[word & 0xff].name : NULL;
}

void crash_describe_fault(char *out, size_t size, uint32_t word)
{
    uint32_t code = word & 0xff;

    if (crash_fault_name(word))
        snprintf(out, size, "had a fault (%s: %s %u)", faults[code].name, faults[code].meaning,
                 word >> 8);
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
