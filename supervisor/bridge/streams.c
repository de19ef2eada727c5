#include "bridge/streams.h"

#include "abi/clock.h"
#include "remote/connect.h"

#include <pthread.h>

#define CHECKPOINT_NS NS_PER_S

/* The server says that a caller has gone only if nobody else subscribes to its subject. */
#define PATIENCE_NS (300 * NS_PER_S)

enum {
    MOST_STREAMS = 256,
    OPEN_MS = 2000,
    LOOK_MS = 250,
    ANSWER_MS = 2000, /* after which a checkpoint is sent again */

    /* Between checkpoints, at most. Both are far below what a NATS client will hold. */
    WINDOW_PIECES = 4096,
    WINDOW_BYTES = 4 << 20,
};

struct stream {
    const struct bridge *bridge; /* NULL if this place is free */
    const char *name;
    natsMsg *request;
    struct remote_params params;
    uint64_t deadline;
    uint64_t pieces;                /* that have been sent */
    size_t open_pieces, open_bytes; /* since the last checkpoint */
    uint64_t checkpoint_at;
    struct error error;
};

/* The lock is held while a piece or a verdict is sent, so that none follows the verdict. */
static struct {
    pthread_mutex_t lock;
    struct stream all[MOST_STREAMS];
    size_t count;
} streams = {.lock = PTHREAD_MUTEX_INITIALIZER};

static const char *caller_of(const struct stream *stream)
{
    return natsMsg_GetReply(stream->request);
}

static natsStatus send_piece(struct stream *stream, const uint8_t *bytes, size_t len)
{
    natsConnection *nats = stream->bridge->main.nats;
    natsMsg *message = NULL;
    natsStatus status = NATS_MAX_PAYLOAD;

    if ((int64_t)len <= natsConnection_GetMaxPayload(nats) &&
        (status = natsMsg_Create(&message, caller_of(stream), NULL, (const char *)bytes,
                                 (int)len)) == NATS_OK &&
        (status = remote_put_number(message, REMOTE_PIECE, stream->pieces + 1)) == NATS_OK) {
        pthread_mutex_lock(&streams.lock);
        status = natsConnection_PublishMsg(nats, message);
        stream->pieces += status == NATS_OK;
        pthread_mutex_unlock(&streams.lock);
    }
    natsMsg_Destroy(message);
    stream->open_pieces++;
    stream->open_bytes += len;
    return status;
}

/* None before a piece, so that a task which never emits is to NATS a call like any other. */
static bool needs_checkpoint(const struct stream *stream)
{
    return stream->open_pieces >= WINDOW_PIECES || stream->open_bytes >= WINDOW_BYTES ||
           (stream->pieces > 0 && clock_now() >= stream->checkpoint_at);
}

static natsStatus pass_checkpoint(struct stream *stream)
{
    uint64_t until = clock_earlier(stream->deadline, clock_now() + PATIENCE_NS);
    natsStatus status;

    do {
        natsMsg *question = NULL, *answer = NULL;

        if ((status = natsMsg_Create(&question, caller_of(stream), NULL, NULL, 0)) == NATS_OK &&
            (status = remote_put_number(question, REMOTE_PIECES, stream->pieces)) == NATS_OK)
            status =
                natsConnection_RequestMsg(&answer, stream->bridge->main.nats, question, ANSWER_MS);
        natsMsg_Destroy(question);
        natsMsg_Destroy(answer);
    } while (status == NATS_TIMEOUT && clock_now() < until);
    stream->open_pieces = stream->open_bytes = 0;
    stream->checkpoint_at = clock_now() + CHECKPOINT_NS;
    return status;
}

static mesh_reply cut_short(struct stream *stream, natsStatus status)
{
    mesh_reply verdict = {
        .status = MESH_CALL_DISCONNECTED, .message = stream->error.text, .started = true};

    if (status == NATS_MAX_PAYLOAD) {
        verdict.status = MESH_CALL_TOO_LARGE;
        remote_too_large(stream->bridge->main.nats, "a piece", &stream->error);
    } else if (status == NATS_TIMEOUT) {
        verdict.status = MESH_CALL_TIMED_OUT;
        error_set(&stream->error, "timed out, with its caller behind on its pieces");
    } else {
        error_set(&stream->error, "cannot send a piece: %s", natsStatus_GetText(status));
    }
    return verdict;
}

/* Returns the verdict, which lasts as long as the client. */
static mesh_reply relay(struct stream *stream, mesh_client *client)
{
    natsStatus status = NATS_OK;

    mesh_client_submit_stream(client, stream->params.arg, natsMsg_GetData(stream->request),
                              (size_t)natsMsg_GetDataLength(stream->request),
                              stream->params.timeout_ms);
    while (status == NATS_OK) {
        const mesh_reply *reply = mesh_client_next(client, LOOK_MS);

        if (reply && !reply->more)
            return *reply;
        if (reply)
            status = send_piece(stream, reply->data, reply->len);
        if (status == NATS_OK && needs_checkpoint(stream))
            status = pass_checkpoint(stream);
    }
    return cut_short(stream, status);
}

/* With the lock, if it has a place. */
static void send_verdict(const struct stream *stream, const mesh_reply *verdict)
{
    natsStatus status = bridge_send_verdict(stream->bridge, caller_of(stream), verdict,
                                            (struct verdict_counts){.pieces = stream->pieces});

    if (status != NATS_OK)
        bridge_say("%s: cannot send an answer: %s", stream->name, natsStatus_GetText(status));
}

static void end(struct stream *stream, const mesh_reply *verdict)
{
    pthread_mutex_lock(&streams.lock);
    send_verdict(stream, verdict);
    natsMsg_Destroy(stream->request);
    stream->bridge = NULL;
    streams.count--;
    pthread_mutex_unlock(&streams.lock);
}

static void *run(void *argument)
{
    struct stream *stream = argument;
    mesh_client *client;
    mesh_reply verdict = {
        .status = mesh_client_open_within(&client, stream->bridge->socket, stream->name, OPEN_MS),
        .message = mesh_client_open_error()};

    if (client)
        verdict = relay(stream, client);
    end(stream, &verdict);
    mesh_client_close(client);
    nats_ReleaseThreadMemory();
    return NULL;
}

/* NULL if there is no free place. */
static struct stream *place(const struct stream *fresh)
{
    struct stream *stream = NULL;

    pthread_mutex_lock(&streams.lock);
    if (streams.count < MOST_STREAMS) {
        for (stream = streams.all; stream->bridge;)
            stream++;
        *stream = *fresh;
        streams.count++;
    }
    pthread_mutex_unlock(&streams.lock);
    return stream;
}

void streams_take(const struct bridge *bridge, const char *name, natsMsg *message,
                  const struct remote_params *params)
{
    static const mesh_reply busy = {.status = MESH_CALL_BUSY,
                                    .message = "this machine has all the streams that it can run"};
    const struct stream fresh = {.bridge = bridge,
                                 .name = name,
                                 .request = message,
                                 .params = *params,
                                 .deadline = clock_after_ms(params->timeout_ms),
                                 .checkpoint_at = clock_now() + CHECKPOINT_NS};
    struct stream *stream = place(&fresh);

    if (!stream) {
        send_verdict(&fresh, &busy);
        natsMsg_Destroy(message);
    } else if (!bridge_start_thread(run, stream)) {
        end(stream, &busy);
    }
}

bool streams_remain(void)
{
    pthread_mutex_lock(&streams.lock);
    bool remain = streams.count > 0;
    pthread_mutex_unlock(&streams.lock);
    return remain;
}

void streams_abandon(const mesh_reply *verdict)
{
    pthread_mutex_lock(&streams.lock); /* for good */
    for (const struct stream *stream = streams.all; stream < streams.all + MOST_STREAMS; stream++)
        if (stream->bridge)
            send_verdict(stream, verdict);
}
