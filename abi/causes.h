/* Why a worker's process ended. A verdict carries the number, on a page or the socket. */
#ifndef ABI_CAUSES_H
#define ABI_CAUSES_H

#include <stdint.h>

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
    CRASH_CAUSES
};

/* As users see it. Empty for none, and for a number that we do not know. */
static inline const char *crash_cause_name(uint32_t cause)
{
    static const char names[CRASH_CAUSES][16] = {
        [CRASH_EXIT] = "exit",
        [CRASH_SIGNAL] = "signal",
        [CRASH_FAULT] = "fault",
        [CRASH_NOT_READY] = "not_ready",
        [CRASH_OVERDUE] = "task_timeout",
        [CRASH_SPAWN] = "spawn",
        [CRASH_DAMAGE] = "damage",
        [CRASH_PROTOCOL] = "protocol",
        [CRASH_OUT_OF_MEMORY] = "out_of_memory",
        [CRASH_ABANDONED] = "abandoned",
        [CRASH_PAST_LIMIT] = "task_timeout",
    };

    return names[cause < CRASH_CAUSES ? cause : CRASH_NONE];
}

#endif
