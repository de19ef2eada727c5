#include "remote/headers.h"

#include "abi/causes.h"
#include "base/array.h"
#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define OP       "Mesh-Op"
#define ARG      "Mesh-Arg"
#define TIMEOUT  "Mesh-Timeout-Ms"
#define STREAM   "Mesh-Stream"
#define STATUS   "Mesh-Status"
#define RESULT   "Mesh-Result"
#define MESSAGE  "Mesh-Message"
#define SIGNAL   "Mesh-Signal"
#define CRASH_ID "Mesh-Crash-Id"
#define CAUSE    "Mesh-Cause"
#define STARTED  "Mesh-Started"

static const char *get(natsMsg *message, const char *key)
{
    const char *value;

    return natsMsgHeader_Get(message, key, &value) == NATS_OK ? value : NULL;
}

natsStatus remote_put_number(natsMsg *message, const char *key, uint64_t value)
{
    char text[24];

    snprintf(text, sizeof text, "%" PRIu64, value);
    return natsMsgHeader_Set(message, key, text);
}

bool remote_get_number(natsMsg *message, const char *key, uint64_t max, uint64_t *value)
{
    const char *text = get(message, key);

    if (!text)
        return true;
    if (!text[0] || text[strspn(text, "0123456789")])
        return false;
    errno = 0;
    *value = strtoull(text, NULL, 10);
    return errno == 0 && *value <= max;
}

/* These two do nothing after a failure, so that a run of them is checked once. */
static void put_text(natsStatus *status, natsMsg *message, const char *key, const char *text)
{
    if (*status == NATS_OK)
        *status = natsMsgHeader_Set(message, key, text);
}

static void put_number(natsStatus *status, natsMsg *message, const char *key, uint64_t value)
{
    if (*status == NATS_OK)
        *status = remote_put_number(message, key, value);
}

natsStatus remote_put_params(natsMsg *message, const struct remote_params *params)
{
    natsStatus status = NATS_OK;

    if (params->is_task)
        put_number(&status, message, OP, params->op);
    if (params->arg != 0)
        put_number(&status, message, ARG, params->arg);
    if (params->timeout_ms >= 0)
        put_number(&status, message, TIMEOUT, (uint64_t)params->timeout_ms);
    if (params->is_stream)
        put_number(&status, message, STREAM, 1);
    return status;
}

static bool take(natsMsg *message, const char *key, uint64_t max, uint64_t *value,
                 struct error *error)
{
    return remote_get_number(message, key, max, value) ||
           error_set(error, "%s takes a decimal number from 0 to %" PRIu64, key, max);
}

static bool check_key(const char *key, struct error *error)
{
    static const char *const ours[] = {OP, ARG, TIMEOUT, STREAM};

    /* libnats takes a line with no colon as the start of the next one's key. */
    if (strchr(key, '\n'))
        return error_set(error, "one of the call's headers has no colon");
    for (size_t i = 0; i < ARRAY_LEN(ours); i++)
        if (strcasecmp(key, ours[i]) == 0 && strcmp(key, ours[i]) != 0)
            return error_set(error, "the header %s must be spelt %s", key, ours[i]);
    return true;
}

/* After an empty value, libnats takes the next line for the value. */
static bool check_values(natsMsg *message, const char *key, struct error *error)
{
    const char **values = NULL;
    int count = 0;
    bool ok = natsMsgHeader_Values(message, key, &values, &count) == NATS_OK ||
              error_set(error, "the call's headers are malformed");

    for (int i = 0; ok && i < count; i++)
        if (strncasecmp(values[i], "Mesh-", strlen("Mesh-")) == 0 && strchr(values[i], ':'))
            ok = error_set(error, "one of the call's headers is empty, which libnats cannot read");
    free((void *)values);
    return ok;
}

/* A header that we overlooked could turn a task into a request. */
static bool check_keys(natsMsg *message, struct error *error)
{
    const char **keys = NULL;
    int count = 0;
    natsStatus status = natsMsgHeader_Keys(message, &keys, &count);
    bool ok = status == NATS_OK || status == NATS_NOT_FOUND ||
              error_set(error, "the call's headers are malformed");

    for (int i = 0; ok && i < count; i++)
        ok = check_key(keys[i], error) && check_values(message, keys[i], error);
    free((void *)keys);
    return ok;
}

bool remote_get_params(natsMsg *message, struct remote_params *params, struct error *error)
{
    uint64_t op = UINT64_MAX, arg = 0, timeout = UINT64_MAX, stream = 0;

    if (!check_keys(message, error))
        return false;
    if (!take(message, OP, UINT32_MAX, &op, error) ||
        !take(message, ARG, UINT32_MAX, &arg, error) ||
        !take(message, TIMEOUT, INT32_MAX, &timeout, error) ||
        !take(message, STREAM, 1, &stream, error))
        return false;
    *params = (struct remote_params){.is_task = op != UINT64_MAX,
                                     .op = (uint32_t)op,
                                     .arg = (uint32_t)arg,
                                     .timeout_ms = timeout == UINT64_MAX ? -1 : (int32_t)timeout,
                                     .is_stream = stream == 1 && op == UINT64_MAX};
    return true;
}

static void put_failure(natsStatus *status, natsMsg *message, const mesh_reply *reply)
{
    const char *output = strstr(reply->message, TEXT_BEFORE_OUTPUT);
    size_t len = output ? (size_t)(output - reply->message) : strlen(reply->message);
    char line[1024];

    text_escape(line, sizeof line, reply->message, len);
    /* libnats cannot read back a header that is blank. */
    if (line[strspn(line, " \t")] != '\0')
        put_text(status, message, MESSAGE, line);
    put_text(status, message, STARTED, reply->started ? "true" : "false");
    if (reply->signal > 0)
        put_number(status, message, SIGNAL, (uint64_t)reply->signal);
    if (reply->crash_id != 0)
        put_number(status, message, CRASH_ID, reply->crash_id);
    if (reply->cause && reply->cause[0])
        put_text(status, message, CAUSE, reply->cause);
}

natsStatus remote_put_verdict(natsMsg *message, const mesh_reply *reply)
{
    natsStatus status = NATS_OK;

    put_text(&status, message, STATUS, mesh_status_name(reply->status));
    put_number(&status, message, RESULT, reply->result);
    if (reply->status != MESH_CALL_OK)
        put_failure(&status, message, reply);
    return status;
}

static bool find_status(const char *name, mesh_status *status)
{
    for (*status = MESH_CALL_OK; name && *status <= MESH_CALL_DISCONNECTED; (*status)++)
        if (strcmp(name, mesh_status_name(*status)) == 0)
            return true;
    return false;
}

/* Our own copy of the name, so that a reply has no text that a stranger chose. */
static const char *find_cause(const char *name)
{
    uint32_t cause = CRASH_NONE;

    while (name && cause < CRASH_CAUSES && strcmp(name, crash_cause_name(cause)) != 0)
        cause++;
    return crash_cause_name(cause);
}

static bool get_failure(natsMsg *message, mesh_reply *reply)
{
    const char *text = get(message, MESSAGE), *started = get(message, STARTED);
    uint64_t signal = 0;
    bool ok = remote_get_number(message, SIGNAL, INT_MAX, &signal) &&
              remote_get_number(message, CRASH_ID, UINT64_MAX, &reply->crash_id);

    reply->message = text ? text : mesh_status_name(reply->status);
    reply->started = !started || strcmp(started, "false") != 0;
    reply->signal = (int)signal;
    reply->cause = find_cause(get(message, CAUSE));
    return ok;
}

bool remote_get_verdict(natsMsg *message, mesh_reply *reply)
{
    const char *data = natsMsg_GetData(message);
    uint64_t result = 0;

    *reply = (mesh_reply){.data = (const uint8_t *)(data ? data : ""),
                          .len = (size_t)natsMsg_GetDataLength(message),
                          .message = "",
                          .started = true};
    if (!find_status(get(message, STATUS), &reply->status) ||
        !remote_get_number(message, RESULT, UINT32_MAX, &result))
        return false;
    reply->result = (uint32_t)result;
    return reply->status == MESH_CALL_OK || get_failure(message, reply);
}

enum remote_part remote_get_part(natsMsg *message, uint64_t pieces_so_far)
{
    uint64_t piece = 0, pieces = 0;

    if (!remote_get_number(message, REMOTE_PIECE, UINT64_MAX, &piece) ||
        !remote_get_number(message, REMOTE_PIECES, UINT64_MAX, &pieces) ||
        (piece > 0 ? piece - 1 : pieces) != pieces_so_far)
        return REMOTE_AFTER_GAP;
    if (piece > 0)
        return REMOTE_NEXT_PIECE;
    return natsMsg_GetReply(message) ? REMOTE_CHECKPOINT : REMOTE_LAST;
}
