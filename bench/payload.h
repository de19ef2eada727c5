/*
 * The work of one call, the same machine code for meshvisor and every peer: the caller writes each
 * byte of a request, the server reads each, and the caller checks each byte of a 64-byte answer.
 */
#ifndef BENCH_PAYLOAD_H
#define BENCH_PAYLOAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PAYLOAD_SMALL = 64,
    PAYLOAD_LARGE = 65536,
    PAYLOAD_WORDS = PAYLOAD_SMALL / sizeof(uint64_t),

    /* The task that the worker answers with its process id. */
    PAYLOAD_OP_PID = 1000,
    /* The same, once it has read all that main loaded; and one that segfaults. */
    PAYLOAD_OP_READ_MODEL = 1003,
    PAYLOAD_OP_SEGFAULT = 1004,
    /* These push, or pop and check, as many records as their arg says, and return how many. */
    PAYLOAD_OP_PUSH = 1001,
    PAYLOAD_OP_POP = 1002,
    /* Runs as many lockstep rounds as its arg says, and returns how many sums were right. */
    PAYLOAD_OP_ROUNDS = 1010,
    /* A request with this arg is answered after a sleep of 10 ms. */
    PAYLOAD_ARG_NAP = 1000,
    PAYLOAD_PIPE_ROOM = 8192,
    /* A request with this serial asks the socket server the same. No other request has it. */
    PAYLOAD_SERIAL_PID = 0,
    /* And this one makes it segfault. */
    PAYLOAD_SERIAL_SEGFAULT = -1
};

struct answer {
    uint64_t words[PAYLOAD_WORDS];
};

/* Lengths are multiples of PAYLOAD_SMALL. A request's first word is its serial. */
void payload_write(void *request, size_t len, uint64_t serial);
void payload_answer(const void *request, size_t len, void *answer);
bool payload_check(const struct answer *answer, size_t len, uint64_t serial);

/* With no core file, whatever the limit on those. */
void payload_segfault(void);

/* Whether 64 bytes are those that payload_write makes for this serial. */
bool payload_is_record(const struct answer *record, uint64_t serial);

/* The serial of the small request that this claims to answer. */
static inline uint64_t payload_serial(const struct answer *answer)
{
    return ~answer->words[0];
}

#endif
