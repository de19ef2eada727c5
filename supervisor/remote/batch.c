#include "remote/batch.h"

#include "remote/options.h"

#include <string.h>

void batch_name(struct batch_names *names, const char *prefix, const char *program)
{
    remote_subject(names->subject, prefix, "batch", program);
    remote_subject(names->stream, prefix, "batch", program);
    /* A stream's name can have no dot, and no prefix or program has a tilde. */
    for (char *dot = names->stream; (dot = strchr(dot, '.'));)
        *dot = '~';
}

bool batch_says(const natsMsg *message, const char *word)
{
    return (size_t)natsMsg_GetDataLength(message) == strlen(word) &&
           memcmp(natsMsg_GetData(message), word, strlen(word)) == 0;
}

bool batch_goes_back(const mesh_reply *reply)
{
    switch (reply->status) {
    case MESH_CALL_DISCONNECTED:
    case MESH_CALL_NOT_RUNNING:
    case MESH_CALL_NO_PROGRAM:
        return true;
    case MESH_CALL_INTERRUPTED:
    case MESH_CALL_BUSY:
        return !reply->started;
    default:
        return false;
    }
}

bool batch_explain(natsStatus status, jsErrCode code, struct error *error)
{
    if (code == JSNotEnabledForAccountErr || code == JSNotEnabledErr ||
        status == NATS_NO_RESPONDERS)
        return error_set(error, "JetStream is off, on the NATS server or for this account; "
                                "batches need it (nats-server --jetstream)");
    return error_set(error, "JetStream failed: %s", remote_reason(status));
}
