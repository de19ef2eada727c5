#include "tests/fuzz/callers.h"

#include "abi/clock.h"
#include "daemon/control/peer.h"
#include "tests/fuzz/node.h"
#include "tests/fuzz/peers.h"
#include "tests/fuzz/rig.h"

#include <mesh/abi/ops.h>
#include <mesh/client.h>
#include <poll.h>
#include <sanitizer/allocator_interface.h>
#include <sanitizer/asan_interface.h>
#include <string.h>

enum {
    TIMEOUT_MS = 900,
    USERS = 3,
    MOST_CALLS = 128,
    MOST_DESCRIPTORS = 1024,
    LONGEST_REQUEST = 0x2100 /* a little more than any program takes */
};

static struct player {
    mesh_client *client;
    uint64_t last_id;
    bool has_limit;
    struct sent {
        bool is_due;
        uint32_t arg, len;
        uint64_t deadline, load;
        bool has_limit, is_stream;
        size_t streamed;
    } sent[MOST_CALLS]; /* by id */
} callers[RIG_PROGRAMS];

static uint64_t peer_numbers[MOST_DESCRIPTORS]; /* by the client's descriptor */
static uid_t user;

static struct {
    struct input bytes;
    uint32_t reads_before, flags;
} forgery;

static const uint8_t *request_bytes(void)
{
    static uint8_t bytes[LONGEST_REQUEST];

    if (bytes[0] == 0)
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (uint8_t)(i % 251 + 1);
    return bytes;
}

int __wrap_connect(int fd, const struct sockaddr *address, socklen_t len);
int __wrap_connect(int fd, const struct sockaddr *address, socklen_t len)
{
    int end = peers_connect(user);

    (void)address, (void)len;
    CHECK(fd < MOST_DESCRIPTORS && dup2(end, fd) == fd);
    close(end);
    peer_numbers[fd] = rig.server.peers.last_number;
    return 0;
}

static struct frame_files forged_files(void)
{
    const struct program *program = supervisor_find(&rig.supervisor, "pool");
    struct task_files *host = program ? rig_files(program->pool) : NULL;
    struct frame_files files = {0};

    if (host && forgery.flags & FORGE_WITH_PAGE_FILE)
        files.fds[files.count++] = task_files_admins(host)->segment.fd;
    if (host && forgery.flags & FORGE_WITH_BELL_FILE)
        files.fds[files.count++] = host->bell_segment.fd;
    return files;
}

static void send_forgery(const struct peer *peer)
{
    struct frame_header header = {(uint32_t)forgery.bytes.len, 0};
    struct outgoing_frame frame = {
        .parts = {{&header, forgery.flags & FORGE_UNFRAMED ? 0 : sizeof header},
                  {(void *)forgery.bytes.bytes, forgery.bytes.len}},
        .files = forged_files()};

    mesh_frame_send(&frame, peer->fd);
    forgery.bytes.len = 0;
}

static void before_read(int fd)
{
    const struct peer *peer;

    if (forgery.bytes.len == 0 || forgery.reads_before-- > 0)
        return;
    forgery.reads_before = 0;
    TAILQ_FOREACH (peer, &rig.server.peers.list, link)
        if (peer->number == peer_numbers[fd])
            send_forgery(peer);
}

int __real_poll(struct pollfd *fds, nfds_t count, int timeout_ms);
int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout_ms);
int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout_ms)
{
    CHECK(timeout_ms >= 0 || rig.has_untimed_calls);
    if (fds->events == POLLIN)
        before_read(fds->fd);
    if (timeout_ms != 0)
        rig_settle();
    CHECK(timeout_ms >= 0 || __real_poll(fds, count, 0) > 0);
    if (timeout_ms > 0 && __real_poll(fds, count, 0) == 0)
        rig_wait((uint64_t)timeout_ms * NS_PER_MS);
    return __real_poll(fds, count, 0);
}

static bool open_client(mesh_client **client, const char *name)
{
    mesh_status status = mesh_client_open_within(client, "no-socket", name, TIMEOUT_MS);

    CHECK(status <= MESH_CALL_DISCONNECTED && (status == MESH_CALL_OK) == (*client != NULL));
    return status == MESH_CALL_OK;
}

/* No damage that a sandboxed worker can do may make the client report what did not happen. */
static void check_sandboxed_reply(const struct sent *sent, const mesh_reply *reply)
{
    const struct program *program = supervisor_find(&rig.supervisor, RIG_SANDBOXED);

    CHECK(reply->status != MESH_CALL_FAILED || fuzz_is_harmless(reply->message));
    CHECK(reply->status != MESH_CALL_TIMED_OUT || sent->has_limit || clock_now() >= sent->deadline);
    CHECK(reply->status != MESH_CALL_CRASHED || reply->crash_id != 0);
    CHECK(reply->signal == 0 || reply->crash_id != 0);
    CHECK(reply->status != MESH_CALL_OK || reply->len == 0 ||
          __sanitizer_get_ownership(reply->data));
    if (program && program->number == sent->load) {
        CHECK(reply->status != MESH_CALL_NO_PROGRAM || program->unloading);
        CHECK(reply->crash_id == 0 || reply->crash_id <= program->crashes.last.id);
    }
}

static uint64_t sandboxed_load(void)
{
    const struct program *program = supervisor_find(&rig.supervisor, RIG_SANDBOXED);

    return program ? program->number : 0;
}

/* Whether it has the echo's next bytes. */
static bool goes_on_rightly(const struct sent *sent, const mesh_reply *reply)
{
    return sent->streamed + reply->len <= sent->len &&
           memcmp(reply->data, request_bytes() + sent->streamed, reply->len) == 0;
}

static void check_piece(struct sent *sent, const mesh_reply *piece)
{
    CHECK(sent->is_stream && piece->status == MESH_CALL_OK && piece->data);
    CHECK(!__asan_region_is_poisoned((void *)piece->data, piece->len));
    CHECK(goes_on_rightly(sent, piece) || rig.is_damaged);
    sent->streamed += piece->len;
}

static void check_reply(struct player *caller, const mesh_reply *reply)
{
    CHECK(reply->id <= caller->last_id && caller->sent[reply->id].is_due);
    struct sent *sent = &caller->sent[reply->id];
    if (reply->more) {
        check_piece(sent, reply);
        return;
    }
    sent->is_due = false;
    CHECK(reply->status <= MESH_CALL_DISCONNECTED && reply->data && reply->message);
    CHECK(reply->len <= LONGEST_REQUEST && strlen(reply->message) < FRAME_MAX_REPLY);

    bool is_right = goes_on_rightly(sent, reply) && sent->streamed + reply->len == sent->len &&
                    reply->result == node_result(sent->arg);
    CHECK(reply->status != MESH_CALL_OK || is_right || rig.is_damaged);
    if (!rig.is_forged && strcmp(rig_name((size_t)(caller - callers)), RIG_SANDBOXED) == 0)
        check_sandboxed_reply(sent, reply);
}

static void collect(struct player *caller)
{
    for (const mesh_reply *reply; caller->client && (reply = mesh_client_next(caller->client, 0));)
        check_reply(caller, reply);
}

static void close_client(struct player *caller)
{
    mesh_client_close(caller->client);
    *caller = (struct player){0};
}

bool callers_try(const char *name)
{
    mesh_client *client;

    forgery.bytes.len = 0;
    if (!open_client(&client, name))
        return false;
    mesh_client_submit_task(client, 16, ACT_ECHO, TIMEOUT_MS);
    rig_settle();

    const mesh_reply *reply = mesh_client_next(client, 0);
    if (!reply) {
        rig_wait(NS_PER_S);
        reply = mesh_client_next(client, 0);
    }
    bool ok = reply && reply->status == MESH_CALL_OK && reply->result == node_result(ACT_ECHO);
    mesh_client_close(client);
    return ok;
}

void callers_finish(void)
{
    for (struct player *caller = callers; caller < callers + RIG_PROGRAMS; caller++) {
        collect(caller);
        if (caller->client && mesh_client_in_flight(caller->client) > 0) {
            rig_wait(2 * NS_PER_S);
            collect(caller);
        }
        for (uint64_t id = 1; id <= caller->last_id; id++)
            CHECK(!caller->sent[id].is_due);
        close_client(caller);
    }
    forgery.bytes.len = 0;
    user = 0;
}

static struct player *choose(struct input *input)
{
    return &callers[input_choice(input, RIG_PROGRAMS)];
}

static bool is_open(struct player *caller)
{
    return caller->client || open_client(&caller->client, rig_name((size_t)(caller - callers)));
}

static void submit(struct player *caller, uint32_t op, bool is_stream, struct input *input)
{
    uint32_t arg = input_number(input, 1);
    uint32_t len = op == MESH_OP_REQ ? input_number(input, 2) % LONGEST_REQUEST : 0;

    if (!is_open(caller))
        return;
    uint64_t deadline = clock_after_ms(TIMEOUT_MS);
    caller->last_id = op == MESH_OP_REQ
                          ? (is_stream ? mesh_client_submit_stream : mesh_client_submit_call)(
                                caller->client, arg, request_bytes(), len, TIMEOUT_MS)
                          : mesh_client_submit_task(caller->client, op, arg, TIMEOUT_MS);
    CHECK(caller->last_id > 0 && caller->last_id < MOST_CALLS);
    caller->sent[caller->last_id] =
        (struct sent){true, arg, len, deadline, sandboxed_load(), caller->has_limit, is_stream, 0};
}

void callers_submit(struct input *input)
{
    struct player *caller = choose(input);

    submit(caller, input_number(input, 1), false, input);
}

void callers_stream(struct input *input)
{
    submit(choose(input), MESH_OP_REQ, true, input);
}

void callers_collect(struct input *input)
{
    collect(choose(input));
}

void callers_cancel(struct input *input)
{
    struct player *caller = choose(input);
    uint32_t id = input_choice(input, MOST_CALLS);

    if (caller->client)
        mesh_client_cancel(caller->client, id);
    caller->sent[id].is_due = false;
}

void callers_close(struct input *input)
{
    close_client(choose(input));
}

void callers_limit(struct input *input)
{
    struct player *caller = choose(input);

    if (!is_open(caller))
        return;
    mesh_client_limit_tasks(caller->client, (int16_t)input_number(input, 2));
    caller->has_limit = true;
}

void callers_change_user(struct input *input)
{
    user = input_choice(input, USERS);
}

void callers_forge(struct input *input)
{
    forgery.reads_before = input_choice(input, 4);
    forgery.flags = input_number(input, 1);
    forgery.bytes = *input;
    rig.is_damaged = rig.is_forged = true;
}
