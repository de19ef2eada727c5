#include "tests/fuzz/peers.h"

#include "abi/clock.h"
#include "base/files.h"
#include "daemon/control/peer.h"
#include "tests/fuzz/node.h"
#include "tests/fuzz/rig.h"
#include "tests/fuzz/workers.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>

#define COMMAND(name) MESHPB__COMMAND__##name

enum {
    OTHER_USER = 2,
    OUR_OWN, /* which no step uses */
    CONNECTIONS,
    MOST_REQUESTS = 512,
    READ_BYTES = 16 * 1024
};

static struct connection {
    int fd;       /* 0 while it is closed */
    bool is_wild; /* it has sent bytes that we did not frame, so we cannot tell what it asked */
    struct buffer in;
} connections[CONNECTIONS];

/* By id. */
static struct asked {
    const struct connection *connection; /* NULL once it is answered, or never will be */
    Meshpb__Command command;
    uint32_t arg;
    bool succeeded;
} asked[MOST_REQUESTS];

static uint64_t last_id;
static struct buffer next_payload = {.limit = 64 * 1024}, last_payload = {.limit = 64 * 1024};

int peers_connect(uid_t uid)
{
    int ends[2];

    rig_start();
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    CHECK(descriptors_book(&rig.supervisor.host.descriptors, 1, 0));
    peer_open(&rig.server.peers, ends[0], (struct caller){true, 1, uid}, uid == 0);
    return ends[1];
}

static struct connection *connection_at(size_t index)
{
    struct connection *connection = &connections[index];

    if (connection->fd == 0)
        *connection = (struct connection){.fd = peers_connect(index == OTHER_USER ? 1 : 0),
                                          .in.limit = 2 * (FRAME_MAX_REPLY + FRAME_MAX_PAYLOAD)};
    return connection;
}

static void hang_up(struct connection *connection)
{
    for (uint64_t id = 1; id <= last_id; id++)
        if (asked[id].connection == connection)
            asked[id].connection = NULL;
    if (connection->fd != 0)
        close(connection->fd);
    connection->fd = 0;
    buffer_free(&connection->in);
}

static bool is_a_call(Meshpb__Command command)
{
    return command == COMMAND(TASK) || command == COMMAND(CALL);
}

static bool is_for_anyone(Meshpb__Command command)
{
    return (command >= COMMAND(STATUS) && command <= COMMAND(CALL)) || command == COMMAND(LEASE) ||
           command == COMMAND(CANCEL) || command == COMMAND(PIPES) || command == COMMAND(EVENTS) ||
           command == COMMAND(METRICS) || command == COMMAND(JOB);
}

static void check_answer(const struct connection *connection, const Meshpb__Reply *reply)
{
    CHECK(reply->id <= last_id && asked[reply->id].connection == connection);

    struct asked *request = &asked[reply->id];
    bool is_right = !is_a_call(request->command) || reply->result == node_result(request->arg);

    request->connection = NULL;
    request->succeeded = reply->status == MESHPB__STATUS__OK && is_right;
    if (reply->status != MESHPB__STATUS__OK)
        return;
    CHECK(is_right || rig.is_damaged);
    CHECK(connection != &connections[OTHER_USER] || is_for_anyone(request->command));
}

static void check_reply(const struct connection *connection, const struct frame *frame)
{
    Meshpb__Reply *reply = meshpb__reply__unpack(NULL, frame->message_len, frame->message);

    CHECK(reply && reply->version == FRAME_VERSION);
    CHECK((unsigned)reply->status <= MESHPB__STATUS__MOVED);
    /* Those of a damaged file come as they are, for meshadm to escape. */
    for (size_t i = 0; i < reply->n_lines && !rig.is_damaged; i++)
        CHECK(fuzz_is_harmless(reply->lines[i]->text));
    for (size_t i = 0; i < reply->n_events; i++)
        CHECK(fuzz_is_harmless(reply->events[i]->message));
    if (connection == &connections[OTHER_USER] && !input_contains(rig.script, WORKERS_SECRET))
        CHECK(!input_contains((struct input){frame->message, frame->message_len}, WORKERS_SECRET));
    if (reply->id != 0 && !connection->is_wild)
        check_answer(connection, reply);
    last_payload.len = 0;
    buffer_append(&last_payload, frame->payload, frame->payload_len);
    meshpb__reply__free_unpacked(reply, NULL);
}

static bool receive(struct connection *connection)
{
    struct buffer *in = &connection->in;
    struct frame frame;
    enum frame_state state;

    CHECK(buffer_reserve(in, READ_BYTES));
    ssize_t n = recv(connection->fd, in->data + in->len, READ_BYTES, 0);
    if (n < 0 && errno == EAGAIN)
        return false;
    if (n <= 0) {
        CHECK(connection != &connections[OUR_OWN]); /* it has broken no rule */
        hang_up(connection);
        return true;
    }
    in->len += (size_t)n;
    while ((state = mesh_frame_find(in->data, in->len, FRAME_MAX_REPLY, &frame)) == FRAME_WHOLE) {
        check_reply(connection, &frame);
        buffer_consume(in, frame.size);
    }
    CHECK(state == FRAME_PARTIAL);
    return true;
}

bool peers_receive(void)
{
    bool any = false;

    for (size_t i = 0; i < CONNECTIONS; i++)
        any |= connections[i].fd != 0 && receive(&connections[i]);
    return any;
}

static void append_message(struct buffer *out, const Meshpb__Request *message)
{
    CHECK(record_pack(&message->base, out));
}

/* The last of a field counts, so our version and id override any that the message has. */
static void send_request(struct connection *connection, struct input message)
{
    Meshpb__Request stamp = MESHPB__REQUEST__INIT;
    struct buffer out = {.limit = SIZE_MAX / 2};

    CHECK(++last_id < MOST_REQUESTS);
    stamp.version = FRAME_VERSION;
    stamp.id = last_id;
    buffer_append(&out, message.bytes, message.len);
    append_message(&out, &stamp);

    struct frame_header header = {(uint32_t)out.len, (uint32_t)next_payload.len};
    Meshpb__Request *seen = meshpb__request__unpack(NULL, out.len, (uint8_t *)out.data);
    asked[last_id] = (struct asked){0};
    if (seen && seen->id == last_id)
        asked[last_id] = (struct asked){connection, seen->command, seen->arg, false};
    else
        connection->is_wild = true;
    record_free(seen);

    struct iovec parts[] = {
        {&header, sizeof header}, {out.data, out.len}, {next_payload.data, next_payload.len}};
    if (writev(connection->fd, parts, ARRAY_LEN(parts)) !=
        (ssize_t)(sizeof header + out.len + next_payload.len))
        connection->is_wild = true;
    buffer_free(&out);
    buffer_free(&next_payload);
}

bool peers_ask(Meshpb__Command command, const char *name, uint32_t arg)
{
    Meshpb__Request message = MESHPB__REQUEST__INIT;
    struct buffer packed = {.limit = FRAME_MAX_REQUEST};

    message.command = command;
    message.name = (char *)name;
    message.op = 16;
    message.arg = arg;
    message.detail = true;
    message.timeout_ms = 900;
    append_message(&packed, &message);
    buffer_free(&next_payload);
    send_request(connection_at(OUR_OWN), (struct input){(uint8_t *)packed.data, packed.len});
    buffer_free(&packed);
    rig_settle();
    if (asked[last_id].connection)
        rig_wait(NS_PER_S);
    CHECK(!asked[last_id].connection);
    return asked[last_id].succeeded;
}

void peers_finish(void)
{
    for (uint64_t id = 1; id <= last_id; id++)
        CHECK(!asked[id].connection || asked[id].connection->is_wild ||
              !(is_a_call(asked[id].command) || asked[id].command == COMMAND(JOB)));
    for (size_t i = 0; i < CONNECTIONS; i++)
        hang_up(&connections[i]);
    buffer_free(&next_payload);
    buffer_free(&last_payload);
    last_id = 0;
}

static struct connection *choose(struct input *input)
{
    return connection_at(input_choice(input, OUR_OWN));
}

void peers_request(struct input *input)
{
    struct connection *connection = choose(input);

    send_request(connection, *input);
    rig_settle();
}

void peers_send_bytes(struct input *input)
{
    struct connection *connection = choose(input);

    connection->is_wild = true;
    files_write_all(connection->fd, input->bytes, input->len);
    rig_settle();
}

void peers_hang_up(struct input *input)
{
    hang_up(choose(input));
}

void peers_set_payload(struct input *input)
{
    next_payload.len = 0;
    if (input_choice(input, 2))
        buffer_append(&next_payload, last_payload.data, last_payload.len);
    buffer_append(&next_payload, input->bytes, input->len);
}
