#include "daemon/control/peer.h"

#include "base/array.h"

#include <errno.h>
#include <stdlib.h>

#define NO_MEMORY_MESSAGE "the supervisor is out of memory"

/* Small reads keep a flood of requests from holding the loop. A payload needs larger ones. */
enum {
    SMALL_READ = 4096,
    LARGE_READ = 256 * 1024
};

static struct ev_loop *loop_of(const struct peer *peer)
{
    return peer->peers->supervisor->host.loop;
}

/*
 * The reader then finds the end of the stream, and closes the peer from a safe place. One with a
 * lease must hang up itself: until then it may write to its pages, so nobody else can have them.
 */
static void drop(struct peer *peer)
{
    peer->dropped = true;
    shutdown(peer->fd, peer->lease ? SHUT_WR : SHUT_RDWR);
    ev_io_stop(loop_of(peer), &peer->writer);
    ev_timer_stop(loop_of(peer), &peer->stall);
}

/* Call it when bytes have moved. */
static void restart_stall_timer(struct peer *peer)
{
    if (!peer->dropped && (peer->in.len > 0 || peer->out.len > 0))
        ev_timer_again(loop_of(peer), &peer->stall);
    else
        ev_timer_stop(loop_of(peer), &peer->stall);
}

static void keep_for_later(struct peer *peer, const struct outgoing_frame *frame)
{
    if (peer->out.len == 0)
        ev_timer_again(loop_of(peer), &peer->stall);
    ev_io_start(loop_of(peer), &peer->writer);
    for (size_t i = 0; i < ARRAY_LEN(frame->parts); i++)
        if (!buffer_append(&peer->out, frame->parts[i].iov_base, frame->parts[i].iov_len))
            drop(peer);
}

void peer_refuse(int fd, Meshpb__Status status, const char *message)
{
    Meshpb__Reply reply = MESHPB__REPLY__INIT;
    struct outgoing_frame frame;

    reply.version = FRAME_VERSION;
    reply.status = status;
    reply.message = (char *)message;
    if (mesh_frame_pack(&frame, &reply.base, NULL, 0)) {
        mesh_frame_send(&frame, fd);
        mesh_frame_free(&frame);
    }
}

static void refuse_and_drop(struct peer *peer, Meshpb__Status status, const char *message)
{
    if (peer->out.len == 0)
        peer_refuse(peer->fd, status, message);
    drop(peer);
}

void peer_send(struct peer *peer, Meshpb__Reply *reply, const void *payload, size_t len)
{
    struct outgoing_frame frame;

    reply->version = FRAME_VERSION;
    if (peer->dropped || !mesh_frame_pack(&frame, &reply->base, payload, len)) {
        drop(peer);
        return;
    }
    frame.files = peer->passing;
    peer->passing.count = 0;
    if (peer->out.len == 0 && !mesh_frame_send(&frame, peer->fd))
        drop(peer);
    /* Files cannot be kept for later, and a lease is of no use without them. */
    else if (peer->out.len == 0 && frame.files.count > 0 && peer->request_count == 1)
        refuse_and_drop(peer, MESHPB__STATUS__BUSY, NO_MEMORY_MESSAGE);
    else if (mesh_frame_unsent(&frame) > 0)
        keep_for_later(peer, &frame);
    mesh_frame_free(&frame);
}

void peer_pass_files(struct peer *peer, struct frame_files files)
{
    peer->passing = files;
}

/* A refusal promises that none of the peer's calls has run, so it is sent only if none is open. */
static void drop_for_lack_of_memory(struct peer *peer)
{
    if (peer->request_count == 0 && !peer->lease)
        refuse_and_drop(peer, MESHPB__STATUS__BUSY, NO_MEMORY_MESSAGE);
    else
        drop(peer);
}

static void handle_frame(struct peer *peer, const struct frame *frame)
{
    char why[100];

    errno = 0;
    Meshpb__Request *message = meshpb__request__unpack(NULL, frame->message_len, frame->message);
    if (message && message->version == FRAME_VERSION && message->id != 0) {
        peer->has_spoken = true;
        peer->peers->events->on_request(peer, message, frame->payload, frame->payload_len);
    } else if (!message && errno == ENOMEM) {
        drop_for_lack_of_memory(peer);
    } else {
        snprintf(why, sizeof why, "that is not a request in version %d of the protocol",
                 FRAME_VERSION);
        refuse_and_drop(peer, MESHPB__STATUS__FAILED, why);
    }
    meshpb__request__free_unpacked(message, NULL);
}

static void handle_frames(struct peer *peer)
{
    size_t used = 0;
    char why[100];

    for (struct frame frame; !peer->dropped; used += frame.size) {
        enum frame_state state =
            mesh_frame_find(peer->in.data + used, peer->in.len - used, FRAME_MAX_REQUEST, &frame);

        if (state == FRAME_TOO_LARGE) {
            snprintf(why, sizeof why,
                     "the limit of a frame is %d bytes of message and %d of payload",
                     FRAME_MAX_REQUEST, FRAME_MAX_PAYLOAD);
            refuse_and_drop(peer, MESHPB__STATUS__TOO_LARGE, why);
        }
        if (state != FRAME_WHOLE)
            break;
        handle_frame(peer, &frame);
    }
    buffer_consume(&peer->in, used);
}

static size_t next_read_size(const struct peer *peer)
{
    struct frame frame;

    mesh_frame_find(peer->in.data, peer->in.len, FRAME_MAX_REQUEST, &frame);
    size_t missing = frame.size - peer->in.len;
    return missing < SMALL_READ ? SMALL_READ : missing < LARGE_READ ? missing : LARGE_READ;
}

static ssize_t receive(struct peer *peer)
{
    size_t size = peer->dropped ? 0 : next_read_size(peer);
    char ignored[SMALL_READ];

    if (size > 0 && buffer_reserve(&peer->in, size))
        return recv(peer->fd, peer->in.data + peer->in.len, size, 0);
    if (!peer->dropped)
        drop_for_lack_of_memory(peer);
    return peer->lease ? recv(peer->fd, ignored, sizeof ignored, 0) : 0;
}

static struct program *tied_program(const struct peer *peer)
{
    struct program *program = peer->peers->supervisor->programs[peer->program_slot];

    return program && program->number == peer->program_number ? program : NULL;
}

/* Abandons its requests, and frees it. */
static void close_peer(struct peer *peer)
{
    struct program *program = tied_program(peer);

    peer->peers->events->on_close(peer);
    if (peer->number == peer->peers->supervisor->group.relay)
        group_lose_relay(&peer->peers->supervisor->group);
    if (program && peer->lease == channel_number(program->pool->channel)) {
        channel_end_lease(program->pool->channel, peer->number);
        rest_disturb(&program->rest);
    }
    ev_io_stop(loop_of(peer), &peer->reader);
    ev_io_stop(loop_of(peer), &peer->writer);
    ev_timer_stop(loop_of(peer), &peer->stall);
    /* A child between fork and exec has a copy, so close() alone might not hang up. */
    shutdown(peer->fd, SHUT_RDWR);
    close(peer->fd);
    descriptors_release(&peer->peers->supervisor->host.descriptors, 1);
    TAILQ_REMOVE(&peer->peers->list, peer, link);
    peer->peers->count--;
    buffer_free(&peer->in);
    buffer_free(&peer->out);
    free(peer);
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct peer *peer = CONTAINER_OF(watcher, struct peer, reader);
    ssize_t n = receive(peer);

    (void)loop, (void)events;
    if (n > 0 && !peer->dropped) {
        peer->in.len += (size_t)n;
        handle_frames(peer);
        if (peer->out.len == 0)
            restart_stall_timer(peer);
    } else if (n == 0 || (n < 0 && !mesh_frame_may_retry(errno))) {
        close_peer(peer);
    }
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct peer *peer = CONTAINER_OF(watcher, struct peer, writer);
    ssize_t n = send(peer->fd, peer->out.data + peer->out_sent, peer->out.len - peer->out_sent,
                     MSG_NOSIGNAL);

    (void)events;
    if (n < 0) {
        if (!mesh_frame_may_retry(errno))
            drop(peer);
        return;
    }
    peer->out_sent += (size_t)n;
    /* Only past half-way, so that a large reply is not moved over and over. */
    if (2 * peer->out_sent >= peer->out.len) {
        buffer_consume(&peer->out, peer->out_sent);
        peer->out_sent = 0;
    }
    if (peer->out.len == 0)
        ev_io_stop(loop, watcher);
    restart_stall_timer(peer);
}

static void on_stalled(struct ev_loop *loop, ev_timer *watcher, int events)
{
    (void)loop, (void)events;
    drop(CONTAINER_OF(watcher, struct peer, stall));
}

void peer_open(struct peers *peers, int fd, struct caller caller, bool admin)
{
    struct peer *peer = malloc(sizeof *peer);

    if (!peer) {
        peer_refuse(fd, MESHPB__STATUS__BUSY, NO_MEMORY_MESSAGE);
        descriptors_release(&peers->supervisor->host.descriptors, 1);
        close(fd);
        return;
    }
    *peer = (struct peer){
        .peers = peers,
        .number = ++peers->last_number,
        .fd = fd,
        .caller = caller,
        .admin = admin,
        .in = {.limit = FRAME_MAX_REQUEST + FRAME_MAX_PAYLOAD + 2 * SMALL_READ},
        .out = {.limit = PEER_MAX_UNREAD_BYTES},
    };
    TAILQ_INSERT_TAIL(&peers->list, peer, link);
    peers->count++;
    ev_io_init(&peer->reader, on_readable, fd, EV_READ);
    ev_io_init(&peer->writer, on_writable, fd, EV_WRITE);
    ev_timer_init(&peer->stall, on_stalled, 0, PEER_STALL_SECONDS);
    /* After I/O, so that a pause of the supervisor itself is not held against a peer. */
    ev_set_priority(&peer->stall, EV_MINPRI);
    ev_io_start(loop_of(peer), &peer->reader);
}

bool peer_tie(struct peer *peer, const struct program *program)
{
    if (peer->program_number != 0)
        return peer->program_number == program->number;
    peer->program_number = program->number;
    peer->program_slot = program->slot->index;
    return true;
}

/* Hangs up after an unload, so that it opens the name afresh. False while replies are due. */
static bool drop_if_unloaded(struct peer *peer)
{
    if (peer->program_number == 0 || peer->dropped || tied_program(peer))
        return true;
    if (peer->out.len > 0 || peer->request_count > 0)
        return false;
    peer->lease = 0;
    struct verdict why = verdict_at_gate(GATE_UNLOADED);
    refuse_and_drop(peer, why.status, why.message);
    return true;
}

void peers_init(struct peers *peers, struct supervisor *supervisor,
                const struct peer_events *events)
{
    *peers = (struct peers){.supervisor = supervisor, .events = events};
    TAILQ_INIT(&peers->list);
}

void peers_follow_unloads(struct peers *peers)
{
    struct peer *peer;
    bool all = true;

    /* At a shutdown they are to hear that the supervisor went away. */
    if (peers->supervisor->stopping || peers->unloads_seen == peers->supervisor->host.unloads)
        return;
    TAILQ_FOREACH (peer, &peers->list, link)
        all &= drop_if_unloaded(peer);
    if (all)
        peers->unloads_seen = peers->supervisor->host.unloads;
}

/* Connections that never say anything must not be able to lock everyone else out. */
static bool drop_a_silent_peer(struct peers *peers)
{
    struct peer *peer;
    char byte;

    TAILQ_FOREACH (peer, &peers->list, link) {
        if (!peer->has_spoken && recv(peer->fd, &byte, 1, MSG_PEEK) <= 0) {
            peer_refuse(peer->fd, MESHPB__STATUS__BUSY,
                        "the supervisor needed this idle connection");
            close_peer(peer);
            return true;
        }
    }
    return false;
}

bool peers_have_room_for_caller(struct peers *peers)
{
    while (!descriptors_book(&peers->supervisor->host.descriptors, 0, MARGIN_FOR_CALLER))
        if (!drop_a_silent_peer(peers))
            return false;
    return true;
}

static bool book(struct peers *peers, bool admin)
{
    return peers->count < (admin ? PEERS_MAX : PEERS_MAX_CALLERS) &&
           descriptors_book(&peers->supervisor->host.descriptors, 1,
                            admin ? MARGIN_FOR_ADMINISTRATOR : MARGIN_FOR_CALLER);
}

void peers_admit(struct peers *peers, int fd)
{
    struct ucred who = {.uid = (uid_t)-1};
    socklen_t len = sizeof who;
    char why[200];

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who, &len);
    bool admin = who.uid == 0 || who.uid == geteuid();
    if (book(peers, admin) || (drop_a_silent_peer(peers) && book(peers, admin))) {
        peer_open(peers, fd, (struct caller){true, who.pid, who.uid}, admin);
        return;
    }
    snprintf(why, sizeof why,
             "the supervisor has too many connections (%zu); its limits are %d connections and %zu "
             "descriptors",
             peers->count, admin ? PEERS_MAX : PEERS_MAX_CALLERS,
             peers->supervisor->host.descriptors.limit);
    peer_refuse(fd, MESHPB__STATUS__BUSY, why);
    close(fd);
}
