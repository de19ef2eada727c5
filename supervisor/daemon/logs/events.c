#include "daemon/logs/events.h"

#include "base/date.h"
#include "base/hash.h"
#include "base/text.h"

#include <string.h>

/* Returns a place that is free. */
static uint32_t make_room(struct events *events)
{
    struct event_entry *end = events->order + events->kept, *victim = events->order;

    if (events->kept < EVENTS_KEPT)
        return (uint32_t)events->kept;
    for (struct event_entry *entry = events->order; entry < end; entry++)
        if (entry->repeats > victim->repeats)
            victim = entry;

    uint32_t place = victim->place;
    memmove(victim, victim + 1, (size_t)(end - victim - 1) * sizeof *victim);
    events->kept--;
    return place;
}

void events_add(struct events *events, const char *program, const char *kind, uint64_t variety,
                const char *text)
{
    uint64_t topic = HASH_START ^ variety;

    hash_mix(&topic, program, strlen(program) + 1);
    hash_mix(&topic, kind, strlen(kind));
    for (size_t i = 0; i < events->kept; i++)
        events->order[i].repeats += events->order[i].topic == topic;

    uint32_t place = make_room(events);
    struct event *event = &events->places[place];
    events->order[events->kept++] = (struct event_entry){.topic = topic, .place = place};
    event->number = ++events->count;
    event->time_ms = date_now_ms();
    event->kind = kind;
    snprintf(event->program, sizeof event->program, "%s", program);
    text_escape(event->message, sizeof event->message, text, strlen(text));
}

size_t events_after(const struct events *events, uint64_t number)
{
    size_t index = events->kept;

    while (index > 0 && events_at(events, index - 1)->number > number)
        index--;
    return index;
}
