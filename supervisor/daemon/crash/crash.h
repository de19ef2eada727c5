/* What is known of a crash, and the latest ones of a program, which owns them. */
#ifndef CRASH_CRASH_H
#define CRASH_CRASH_H

#include "abi/causes.h"
#include "daemon/crash/backtrace.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct crash {
    uint64_t id; /* from 1 */
    enum crash_cause cause;
    pid_t pid;
    int signal; /* 0 if it exited */
    int status; /* -1 if it did not */
    uint64_t time_ms;
    char message[700];

    /* These are for administrators only. */
    char output[2048];  /* its last lines, since any fatal call began */
    char earlier[1024]; /* and those before them */
    struct backtrace backtrace;
};

/* Enough for a caller with many calls in flight to ask about each of theirs. */
enum {
    CRASHES_KEPT = 64
};

struct crashes {
    uint64_t count, by_cause[CRASH_CAUSES];
    struct crash last; /* if `count` is not 0 */
    struct crash *earlier[CRASHES_KEPT];
};

/* Returns the copy, which is now `last`. */
const struct crash *crashes_add(struct crashes *crashes, const struct crash *crash);

const struct crash *crashes_find(const struct crashes *crashes, uint64_t id);
void crashes_free(struct crashes *crashes);

/* Fills in a report's fields from the crash. They point into it, and into `room`. */
void crash_fill_report(const struct crash *crash, Meshpb__CrashReport *report,
                       struct backtrace_message *room);

/* A number that the crashes of one bug share, as far as can be told without naming frames. */
uint64_t crash_kind(const struct crash *crash);
uint64_t crash_kind_of_report(const Meshpb__CrashReport *report);

/* Whether we killed the process on a caller's account, and not for a failing of the program's. */
static inline bool crash_is_for_caller(enum crash_cause cause)
{
    return cause == CRASH_ABANDONED || cause == CRASH_PAST_LIMIT;
}

/* What a P_FAULT word means, and what a wait status does. */
void crash_describe_fault(char *out, size_t size, uint32_t word);
const char *crash_fault_name(uint32_t word); /* NULL for a code that we do not know */
void crash_describe_end(char *out, size_t size, int wait_status);

#endif
