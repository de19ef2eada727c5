#include "bridge/bridge.h"

#include "base/text.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

bool bridge_exports(const struct bridge *bridge, const char *name)
{
    for (size_t i = 0; i < bridge->export_count; i++)
        if (strcmp(bridge->exports[i], name) == 0)
            return true;
    return false;
}

bool bridge_is_connected(const struct bridge *bridge)
{
    return natsConnection_Status(bridge->nats) == NATS_CONN_STATUS_CONNECTED;
}

bool bridge_start_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;

    if ((errno = pthread_create(&thread, NULL, run, argument)) != 0)
        return false;
    pthread_detach(thread);
    return true;
}

void bridge_say(const char *format, ...)
{
    char text[1024], line[sizeof text];

    TEXT_FORMAT_ARGUMENTS(text, format);
    text_escape(line, sizeof line, text, strlen(text));
    fprintf(stderr, "meshvisor-nats: %s\n", line);
}
