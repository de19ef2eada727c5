/* Calls and verdicts as the headers of NATS messages. meshvisor-nats(8) lists them. */
#ifndef REMOTE_HEADERS_H
#define REMOTE_HEADERS_H

#include "base/error.h"

#include <mesh/client.h>
#include <nats/nats.h>

/* A piece's number, from 1; and how many pieces came before a checkpoint or a verdict. */
#define REMOTE_PIECE  "Mesh-Piece"
#define REMOTE_PIECES "Mesh-Pieces"

/* What a call says beside its body. */
struct remote_params {
    bool is_task;
    uint32_t op, arg;
    int32_t timeout_ms; /* negative for none */
    bool is_stream;
};

natsStatus remote_put_number(natsMsg *message, const char *key, uint64_t value);

/* False unless it is a decimal number up to `max`. A missing header leaves *value as it was. */
bool remote_get_number(natsMsg *message, const char *key, uint64_t max, uint64_t *value);

natsStatus remote_put_params(natsMsg *message, const struct remote_params *params);
bool remote_get_params(natsMsg *message, struct remote_params *params, struct error *error);

/* All but the data, which is the message's body. A worker's last output is left out. */
natsStatus remote_put_verdict(natsMsg *message, const mesh_reply *reply);

/* The reply points into the message. False if that holds no verdict. */
bool remote_get_verdict(natsMsg *message, mesh_reply *reply);

enum remote_part {
    REMOTE_NEXT_PIECE,
    REMOTE_CHECKPOINT,
    REMOTE_LAST, /* which should hold the verdict */
    REMOTE_AFTER_GAP,
};

/* What a message is to a caller that has had so many pieces. */
enum remote_part remote_get_part(natsMsg *message, uint64_t pieces_so_far);

#endif
