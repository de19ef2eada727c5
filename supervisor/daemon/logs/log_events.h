/* The latest changes in all programs, in memory. log_event() adds to them. */
#ifndef LOGS_LOG_EVENTS_H
#define LOGS_LOG_EVENTS_H

#include <mesh/abi/base.h>
#include <stdint.h>

enum {
    EVENTS_KEPT = 1024,
    EVENT_MESSAGE_SIZE = 256
};

struct event {
    uint64_t time_ms;
    const char *kind;
    char program[MESH_NAME_BYTES];
    char message[EVENT_MESSAGE_SIZE]; /* escaped */
};

/* Events are numbered from 1 in each run. */
struct events {
    uint64_t count;
    struct event ring[EVENTS_KEPT];
};

/* The number of the last one that is no longer kept, or 0. */
uint64_t events_forgotten(const struct events *events);

const struct event *events_get(const struct events *events, uint64_t number);

#endif
