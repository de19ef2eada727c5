/*
 * The latest changes in all programs, in memory. They are numbered from 1 in each run.
 *
 * Once there is no room, the oldest of whatever has been repeated most gives way. So a crash loop
 * pushes out only its own events, and not the upgrade that explains it.
 */
#ifndef LOGS_EVENTS_H
#define LOGS_EVENTS_H

#include <mesh/abi/base.h>
#include <stddef.h>
#include <stdint.h>

enum {
    EVENTS_KEPT = 1024,
    EVENT_MESSAGE_SIZE = 256,
};

struct event {
    uint64_t number, time_ms;
    const char *kind;
    char program[MESH_NAME_BYTES];
    char message[EVENT_MESSAGE_SIZE]; /* escaped */
};

/* Start from zero. */
struct events {
    uint64_t count;
    size_t kept;
    struct event_entry {
        uint64_t topic;
        uint32_t repeats; /* later ones with its topic */
        uint32_t place;
    } order[EVENTS_KEPT]; /* oldest first */
    struct event places[EVENTS_KEPT];
};

/* `kind` is a constant word. One repeats another if all but the text is the same. */
void events_add(struct events *events, const char *program, const char *kind, uint64_t variety,
                const char *text);

/* Of those that are kept, from 0 for the oldest. */
static inline const struct event *events_at(const struct events *events, size_t index)
{
    return &events->places[events->order[index].place];
}

/* The index of the first that is numbered above `number`, or `kept`. */
size_t events_after(const struct events *events, uint64_t number);

#endif
