#include "bridge/bridge.h"

#include "base/text.h"
#include "remote/batch.h"

#include <errno.h>
#include <pthread.h>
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
    return bridge->main.state == REMOTE_UP;
}

bool bridge_can_publish_to(const char *subject)
{
    return subject[0] && strlen(subject) < REMOTE_SUBJECT_SIZE && !strpbrk(subject, " \t\r\n*>");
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

static natsStatus publish(natsConnection *nats, const char *to, const mesh_reply *reply,
                          struct verdict_counts counts)
{
    natsMsg *message = NULL;
    natsStatus status = natsMsg_Create(&message, to, NULL, (const char *)reply->data,
                                       (int)(reply->len + counts.payload_len));

    if (status == NATS_OK)
        status = remote_put_verdict(message, reply);
    if (status == NATS_OK && counts.payload_len > 0)
        status = remote_put_number(message, BATCH_PAYLOAD_BYTES, counts.payload_len);
    if (status == NATS_OK && counts.pieces > 0)
        status = remote_put_number(message, REMOTE_PIECES, counts.pieces);
    if (status == NATS_OK)
        status = natsConnection_PublishMsg(nats, message);
    natsMsg_Destroy(message);
    return status;
}

static natsStatus publish_too_large(natsConnection *nats, const char *to, const mesh_reply *reply,
                                    uint64_t pieces)
{
    struct error error;
    const mesh_reply refusal = {.status = MESH_CALL_TOO_LARGE,
                                .result = reply->result,
                                .message = error.text,
                                .started = reply->started};

    remote_too_large(nats, "the response", &error);
    return publish(nats, to, &refusal, (struct verdict_counts){.pieces = pieces});
}

natsStatus bridge_send_verdict(const struct bridge *bridge, const char *to, const mesh_reply *reply,
                               struct verdict_counts counts)
{
    natsConnection *nats = bridge->main.nats;
    natsStatus status = NATS_MAX_PAYLOAD;

    /* Before it is copied, since a response may have a gigabyte. */
    if ((int64_t)(reply->len + counts.payload_len) <= natsConnection_GetMaxPayload(nats))
        status = publish(nats, to, reply, counts);
    return status == NATS_MAX_PAYLOAD ? publish_too_large(nats, to, reply, counts.pieces) : status;
}
