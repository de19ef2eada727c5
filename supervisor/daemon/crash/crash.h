/* What is known of a crash, and the latest ones of a program, which owns them. */
#ifndef CRASH_CRASH_H
#define CRASH_CRASH_H

#include "daemon/crash/backtrace.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum crash_cause {
    CRASH_NONE,
    CRASH_EXIT,
    CRASH_SIGNAL,
    CRASH_FAULT,
    CRASH_NOT_READY,
    CRASH_OVERDUE,
    CRASH_SPAWN,
    CRASH_DAMAGE,
    CRASH_PROTOCOL,
    CRASH_OUT_OF_MEMORY,
    CRASH_ABANDONED,
    CRASH_PAST_LIMIT,
};

struct crash {
    uint64_t id; /* from 1 */
    enum crash_cause cause;
    pid_t pid;
    int signal; /* 0 if it exited */
    int status; /* -1 if it did not */
    uint64_t time_ms;
    char message[700];
    char output[2048];          /* its last lines; for administrators only */
    struct backtrace backtrace; /* likewise */
};

/* Enough for a caller with many calls in flight to ask about each of theirs. */
enum {
    CRASHES_KEPT = 64
};

struct crashes {
    uint64_t count;
    struct crash last; /* if `count` is not 0 */
    struct crash *earlier[CRASHES_KEPT];
};

/* Makes `last` an earlier one, and returns it to be filled in afresh. */
struct crash *crashes_add(struct crashes *crashes);

const struct crash *crashes_find(const struct crashes *crashes, uint64_t id);
void crashes_free(struct crashes *crashes);

/* Fills in a report's fields from the crash. They point into it, and into `room`. */
void crash_fill_report(const struct crash *crash, Meshpb__CrashReport *report,
                       struct backtrace_message *room);

/* As `status --json` spells it. */
const char *crash_cause_name(enum crash_cause cause);

/* Whether we killed the process on a caller's account, and not for a failing of the program's. */
static inline bool crash_is_for_caller(enum crash_cause cause)
{
    return cause == CRASH_ABANDONED || cause == CRASH_PAST_LIMIT;
}

/* What a P_FAULT word means, and what a wait status does. */
void crash_describe_fault(char *out, size_t size, uint32_t word);
void crash_describe_end(char *out, size_t size, int wait_status);

#endif
