#include "daemon/logs/log_events.h"

#include "base/date.h"
#include "base/text.h"
#include "daemon/logs/log.h"

#include <string.h>

void log_event(struct log *log, const char *kind, const char *format, ...)
{
    struct events *events = log->logs->events;
    struct event *event = &events->ring[events->count++ % EVENTS_KEPT];
    char text[2 * EVENT_MESSAGE_SIZE]; /* so that it is text_escape that cuts, between characters */

    TEXT_FORMAT_ARGUMENTS(text, format);
    event->time_ms = date_now_ms();
    event->kind = kind;
    memcpy(event->program, log->name, sizeof event->program);
    text_escape(event->message, sizeof event->message, text, strlen(text));
}

uint64_t events_forgotten(const struct events *events)
{
    return events->count > EVENTS_KEPT ? events->count - EVENTS_KEPT : 0;
}

const struct event *events_get(const struct events *events, uint64_t number)
{
    return &events->ring[(number - 1) % EVENTS_KEPT];
}
