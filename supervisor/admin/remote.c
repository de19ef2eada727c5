/* One call over NATS. */
#include "admin/admin.h"
#include "admin/print.h"
#include "base/buffer.h"
#include "remote/connect.h"
#include "remote/headers.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

enum {
    /* The bridge keeps the deadline, since only it can say whether the work started. */
    GRACE_MS = 500,
    /* A server that has gone silent is given up after three of these. */
    PING_MS = 5000,
    /* A stream has a checkpoint every second, so after this long its bridge has gone. */
    SILENCE_MS = 15000,
};

/* libnats has no wait without an end. */
#define TEN_YEARS_MS (INT64_C(3650) * 24 * 3600 * 1000)

struct remote_call {
    natsConnection *nats;
    mesh_reply reply; /* points into one of the next two */
    natsMsg *answer;
    struct error error;
    uint64_t pieces;
    bool has_heard; /* a piece or a checkpoint */
};

static int dial(const struct invocation *in, struct remote_call *call)
{
    if (!remote_is_name(in->name))
        return admin_fail(in, MESH_CALL_NO_PROGRAM, "no exported program can have that name");
    natsOptions *options = remote_options(&in->remote, &call->error);
    if (!options)
        return admin_fail(in, MESH_CALL_FAILED, call->error.text);

    signal(SIGPIPE, SIG_IGN);
    natsOptions_SetPingInterval(options, PING_MS);
    /* It is not made again: the answer may come while we are away, and we would wait for ever. */
    struct remote_connection connection = {.url = in->remote.url};
    mesh_status status = remote_connect(&connection, options, &call->error);
    call->nats = connection.nats;
    natsOptions_Destroy(options);
    return status == MESH_CALL_OK ? EXIT_DONE : admin_fail(in, status, call->error.text);
}

static void explain(struct remote_call *call, natsStatus status, const char *subject)
{
    mesh_reply *reply = &call->reply;

    *reply = (mesh_reply){.message = call->error.text, .started = true};
    if (status == NATS_OK) {
        reply->status = MESH_CALL_FAILED;
        error_set(&call->error, "what answers on %s is not meshvisor-nats", subject);
    } else if (status == NATS_NO_RESPONDERS) {
        reply->status = MESH_CALL_NO_PROGRAM;
        reply->started = false;
        error_set(&call->error, "nobody answers on %s: no machine both runs and exports it",
                  subject);
    } else if (status == NATS_MAX_PAYLOAD) {
        reply->status = MESH_CALL_TOO_LARGE;
        reply->started = false;
        remote_too_large(call->nats, "the request", &call->error);
    } else if (status == NATS_SLOW_CONSUMER || (status == NATS_TIMEOUT && call->has_heard)) {
        reply->status = MESH_CALL_DISCONNECTED;
        error_set(&call->error, "what came after piece %" PRIu64 " was lost on the way",
                  call->pieces);
    } else if (status == NATS_TIMEOUT) {
        reply->status = MESH_CALL_TIMED_OUT;
        error_set(&call->error, "timed out with no answer on %s; the call may have run", subject);
    } else {
        reply->status = MESH_CALL_DISCONNECTED;
        error_set(&call->error, "the NATS server went away (%s); the call may have run",
                  natsStatus_GetText(status));
    }
}

/* The server drops what we may not publish, and tells only the connection. */
static bool was_denied(struct remote_call *call, int64_t wait_ms)
{
    const char *why = NULL;

    natsConnection_FlushTimeout(call->nats, wait_ms < PING_MS ? wait_ms : PING_MS);
    if (natsConnection_GetLastError(call->nats, &why) != NATS_NOT_PERMITTED)
        return false;
    error_set(&call->error, "the NATS server says: %s", why);
    call->reply =
        (mesh_reply){.status = MESH_CALL_DENIED, .message = call->error.text, .started = true};
    return true;
}

enum message_kind {
    MESSAGE_OF_STREAM, /* a piece or a checkpoint, which has been dealt with */
    MESSAGE_AFTER_GAP,
    MESSAGE_DENIED, /* a checkpoint that we may not answer */
    MESSAGE_LAST,
};

static enum message_kind take_message(struct remote_call *call)
{
    natsMsg *message = call->answer;
    enum remote_part part = remote_get_part(message, call->pieces);

    if (part == REMOTE_AFTER_GAP)
        return MESSAGE_AFTER_GAP;
    if (part == REMOTE_NEXT_PIECE) {
        print_piece((const uint8_t *)natsMsg_GetData(message),
                    (size_t)natsMsg_GetDataLength(message));
        call->pieces++;
    } else if (part == REMOTE_CHECKPOINT) {
        natsConnection_Publish(call->nats, natsMsg_GetReply(message), NULL, 0);
        if (was_denied(call, PING_MS))
            return MESSAGE_DENIED;
    } else {
        return MESSAGE_LAST;
    }
    return MESSAGE_OF_STREAM;
}

/* Prints any pieces. NATS_SLOW_CONSUMER if one is missing, and NATS_IO_ERROR if printing fails. */
static natsStatus await_verdict(struct remote_call *call, natsSubscription *answers,
                                int64_t wait_ms)
{
    for (;;) {
        natsStatus status = natsSubscription_NextMsg(&call->answer, answers, wait_ms);
        enum message_kind kind = status == NATS_OK ? take_message(call) : MESSAGE_LAST;

        if (kind == MESSAGE_DENIED)
            return NATS_NOT_PERMITTED;
        if (kind != MESSAGE_OF_STREAM)
            return kind == MESSAGE_LAST ? status : NATS_SLOW_CONSUMER;
        natsMsg_Destroy(call->answer);
        call->answer = NULL;
        if (fflush(stdout) != 0)
            return NATS_IO_ERROR;
        wait_ms = SILENCE_MS;
        call->has_heard = true;
    }
}

/* Whatever happens, call->reply is then the verdict. */
static void send_call(const struct invocation *in, struct remote_call *call,
                      const struct remote_params *params, const struct buffer *body)
{
    int64_t wait_ms =
        params->timeout_ms < 0 ? TEN_YEARS_MS : (int64_t)params->timeout_ms + GRACE_MS;
    char subject[REMOTE_SUBJECT_SIZE];
    natsSubscription *answers = NULL;
    natsInbox *inbox = NULL;
    natsMsg *request = NULL;
    natsStatus status;

    remote_subject(subject, remote_prefix(&in->remote), "call", in->name);
    if ((status = natsInbox_Create(&inbox)) == NATS_OK &&
        (status = natsConnection_SubscribeSync(&answers, call->nats, inbox)) == NATS_OK &&
        (status = natsMsg_Create(&request, subject, inbox, body->data, (int)body->len)) ==
            NATS_OK &&
        (status = remote_put_params(request, params)) == NATS_OK)
        status = natsConnection_PublishMsg(call->nats, request);
    if (status != NATS_OK || !was_denied(call, wait_ms)) {
        if (status == NATS_OK)
            status = await_verdict(call, answers, wait_ms);
        if (call->reply.status != MESH_CALL_DENIED &&
            (status != NATS_OK || !remote_get_verdict(call->answer, &call->reply)))
            explain(call, status, subject);
    }
    natsMsg_Destroy(request);
    natsConnection_Close(call->nats); /* first: see remote_unsubscribe */
    natsSubscription_Destroy(answers);
    natsInbox_Destroy(inbox);
}

static int read_request(const struct invocation *in, natsConnection *nats, struct buffer *body)
{
    struct error error;

    body->limit = (size_t)natsConnection_GetMaxPayload(nats);
    if (buffer_read_all(body, STDIN_FILENO))
        return EXIT_DONE;
    if (errno != EFBIG)
        return admin_fail_input(in);
    remote_too_large(nats, "the request", &error);
    return admin_fail(in, MESH_CALL_TOO_LARGE, error.text);
}

int run_remotely(const struct invocation *in, bool is_task, uint32_t op, uint32_t arg)
{
    struct remote_params params = {is_task, op, arg, in->timeout_ms, !is_task && !in->json};
    struct buffer body = {0};
    struct remote_call call = {0};
    int code = dial(in, &call);

    if (code == EXIT_DONE && !is_task)
        code = read_request(in, call.nats, &body);
    if (code == EXIT_DONE) {
        send_call(in, &call, &params, &body);
        code = ferror(stdout) ? EXIT_REFUSED : admin_print_verdict(in, &call.reply, is_task);
    }
    buffer_free(&body);
    natsMsg_Destroy(call.answer);
    natsConnection_Destroy(call.nats);
    return code;
}
