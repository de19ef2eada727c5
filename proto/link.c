#include "proto/link.h"

#include <errno.h>
#include <grp.h>
#include <libgen.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SMALLEST_READ = 4096
};

__attribute__((format(printf, 3, 4))) static Meshpb__Status
fail(struct link *link, Meshpb__Status status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(link->error, sizeof link->error, format, args);
    va_end(args);
    link->broken |= status != MESHPB__STATUS__TIMED_OUT;
    return status;
}

static Meshpb__Status timed_out(struct link *link)
{
    return fail(link, MESHPB__STATUS__TIMED_OUT,
                "timed out: the supervisor at %s does not answer; it may be paused", link->path);
}

static Meshpb__Status denied(struct link *link)
{
    char path[sizeof link->path], storage[16384], group[64];
    struct stat status = {0};
    struct group entry, *found = NULL;

    /* If a folder hides the socket, that folder's group is the one that matters. */
    memcpy(path, link->path, sizeof path);
    for (char *seen = path; stat(seen, &status) < 0 && strlen(seen) > 1;)
        seen = dirname(seen);
    if (getgrgid_r(status.st_gid, &entry, storage, sizeof storage, &found) == 0 && found)
        snprintf(group, sizeof group, "%s", found->gr_name);
    else
        snprintf(group, sizeof group, "%u", status.st_gid);
    return fail(link, MESHPB__STATUS__DENIED,
                "cannot open the socket %s: permission denied; join its group, %s (usermod -aG %s "
                "USER), and log in again",
                link->path, group, group);
}

/* A Unix socket connects at once unless the backlog is full. Then SO_SNDTIMEO bounds the wait. */
static int connect_by(int fd, const struct sockaddr_un *address, uint64_t deadline)
{
    for (;;) {
        int32_t ms = clock_ms_until(deadline);
        struct timeval limit = {ms / 1000, (long)(ms % 1000) * 1000 + 1};

        if (ms >= 0)
            setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
        int result = connect(fd, (const struct sockaddr *)address, sizeof *address);
        if (result == 0 || errno != EINTR)
            return result;
    }
}

static Meshpb__Status open_path(struct link *link, const char *path, uint64_t deadline)
{
    struct sockaddr_un address;

    mesh_link_close(link);
    link->refusal = MESHPB__STATUS__OK;
    if (!mesh_address_fill(&address, path))
        return fail(link, MESHPB__STATUS__DISCONNECTED,
                    "a socket's path may have %zu bytes, and this has %zu: %.300s",
                    sizeof address.sun_path - 1, strlen(path), path);
    memcpy(link->path, address.sun_path, sizeof link->path);
    link->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (link->fd < 0)
        return fail(link, MESHPB__STATUS__FAILED, "cannot make a socket: %s", strerror(errno));
    if (connect_by(link->fd, &address, deadline) == 0)
        return MESHPB__STATUS__OK;
    link->broken = true;
    if (errno == EACCES || errno == EPERM)
        return denied(link);
    if (errno == EAGAIN)
        return timed_out(link);
    return fail(link, MESHPB__STATUS__DISCONNECTED,
                "no supervisor at %s: %s; start meshvisord, or name its socket with --socket or "
                "MESHVISOR_SOCKET",
                link->path, strerror(errno));
}

Meshpb__Status mesh_link_open(struct link *link, const char *path, uint64_t deadline)
{
    char own[PATH_MAX], folder[PATH_MAX];

    if ((path = mesh_address_chosen(path)))
        return open_path(link, path, deadline);

    mesh_address_fallback_folder(folder);
    if (mesh_address_default(own) && access(folder, F_OK) == 0 && !mesh_address_is_private(folder))
        return open_path(link, ADDRESS_SYSTEM_SOCKET, deadline);
    Meshpb__Status status = open_path(link, own, deadline);
    if (status == MESHPB__STATUS__OK || status == MESHPB__STATUS__TIMED_OUT)
        return status;
    /* Where the system has no supervisor, the message should be about the user's own. */
    if (access(ADDRESS_SYSTEM_SOCKET, F_OK) < 0 && errno == ENOENT)
        return status;
    return open_path(link, ADDRESS_SYSTEM_SOCKET, deadline);
}

bool mesh_link_alive(const struct link *link)
{
    return link->fd >= 0 && !link->broken &&
           poll(&(struct pollfd){.fd = link->fd, .events = POLLRDHUP}, 1, 0) <= 0;
}

static bool wait_for(const struct link *link, short events, uint64_t deadline)
{
    for (;;) {
        int ready = poll(&(struct pollfd){link->fd, events, 0}, 1, clock_ms_until(deadline));

        if (ready > 0 || (ready == 0 && clock_now() >= deadline))
            return ready > 0;
    }
}

static bool make_room(struct link *link, size_t frame_size)
{
    size_t held = link->in_end - link->in_start;
    size_t wanted = frame_size > SMALLEST_READ ? frame_size : SMALLEST_READ;

    if (held > 0 && link->in_start > 0)
        memmove(link->in, link->in + link->in_start, held);
    link->in_start = 0;
    link->in_end = held;
    if (link->in && wanted <= link->in_capacity)
        return true;

    uint8_t *in = realloc(link->in, wanted);
    if (!in)
        return false;
    link->in = in;
    link->in_capacity = wanted;
    return true;
}

void mesh_link_close_passed(struct link *link)
{
    while (link->passed.count > 0)
        close(link->passed.fds[--link->passed.count]);
}

static ssize_t read_once(struct link *link)
{
    union frame_control control;
    struct iovec room = {link->in + link->in_end, link->in_capacity - link->in_end};
    struct msghdr message = {.msg_iov = &room,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof link->passed.fds)};
    ssize_t n = recvmsg(link->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    if (n > 0 && CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS) {
        size_t fd_bytes = control.header.cmsg_len - CMSG_LEN(0);

        mesh_link_close_passed(link);
        memcpy(link->passed.fds, CMSG_DATA(&control.header), fd_bytes);
        link->passed.count = fd_bytes / sizeof(int);
    }
    return n;
}

static Meshpb__Status read_more(struct link *link, size_t frame_size, uint64_t deadline)
{
    if (!make_room(link, frame_size))
        return fail(link, MESHPB__STATUS__DISCONNECTED, "out of memory for a reply");
    if (!wait_for(link, POLLIN, deadline))
        return timed_out(link);

    ssize_t n = read_once(link);
    if (n == 0 || (n < 0 && errno != EAGAIN && errno != EINTR))
        return fail(link, MESHPB__STATUS__DISCONNECTED, "the supervisor at %s went away",
                    link->path);
    link->in_end += n > 0 ? (size_t)n : 0;
    return MESHPB__STATUS__OK;
}

static Meshpb__Status not_understood(struct link *link)
{
    return fail(link, MESHPB__STATUS__DISCONNECTED,
                "what answers at %s does not speak version %d of meshvisor's protocol", link->path,
                FRAME_VERSION);
}

static Meshpb__Status take_reply(struct link *link, const struct frame *frame)
{
    link->in_start += frame->size;
    link->payload = frame->payload;
    link->payload_len = frame->payload_len;
    link->reply = meshpb__reply__unpack(NULL, frame->message_len, frame->message);
    if (!link->reply || link->reply->version != FRAME_VERSION ||
        (unsigned)link->reply->status > MESHPB__STATUS__MOVED)
        return not_understood(link);
    if (link->reply->id != 0)
        return MESHPB__STATUS__OK;

    /* It hung up without acting on anything that it has not answered. */
    link->sent = false;
    link->broken = true;
    if (link->reply->status == MESHPB__STATUS__OK ||
        link->reply->status == MESHPB__STATUS__TIMED_OUT)
        return not_understood(link);
    link->refusal = link->reply->status;
    return fail(link, link->reply->status, "%s", link->reply->message);
}

static Meshpb__Status receive(struct link *link, uint64_t deadline)
{
    for (;;) {
        struct frame frame;
        size_t held = link->in_end - link->in_start;
        enum frame_state state =
            mesh_frame_find(held ? link->in + link->in_start : NULL, held, FRAME_MAX_REPLY, &frame);

        if (state != FRAME_PARTIAL)
            return state == FRAME_WHOLE ? take_reply(link, &frame) : not_understood(link);
        Meshpb__Status status = read_more(link, frame.size, deadline);
        if (status != MESHPB__STATUS__OK)
            return status;
    }
}

static void forget_reply(struct link *link)
{
    meshpb__reply__free_unpacked(link->reply, NULL);
    link->reply = NULL;
}

Meshpb__Status mesh_link_receive(struct link *link, uint64_t deadline)
{
    forget_reply(link);
    Meshpb__Status status = receive(link, deadline);
    if (status != MESHPB__STATUS__OK)
        forget_reply(link);
    return status;
}

static bool send_by(struct link *link, struct outgoing_frame *frame, uint64_t until)
{
    while (!link->broken && mesh_frame_unsent(frame) > 0) {
        link->broken = !mesh_frame_send(frame, link->fd);
        if (!link->broken && mesh_frame_unsent(frame) > 0 && !wait_for(link, POLLOUT, until))
            break;
    }
    return mesh_frame_unsent(frame) == 0;
}

bool mesh_link_flush(struct link *link, uint64_t until)
{
    if (!link->backlog)
        return true;

    struct outgoing_frame frame = {.parts = {{link->backlog, link->backlog_len}}};
    bool done = send_by(link, &frame, until);

    link->backlog_len = mesh_frame_unsent(&frame);
    memmove(link->backlog, frame.parts[0].iov_base, link->backlog_len);
    if (done) {
        free(link->backlog);
        link->backlog = NULL;
    }
    return done;
}

static bool add_to_backlog(struct link *link, const struct outgoing_frame *frame)
{
    uint8_t *backlog = realloc(link->backlog, link->backlog_len + mesh_frame_unsent(frame));

    link->broken |= !backlog;
    if (!backlog)
        return false;
    link->backlog = backlog;
    for (const struct iovec *part = frame->parts; part < frame->parts + 2; part++) {
        if (part->iov_len > 0)
            memcpy(backlog + link->backlog_len, part->iov_base, part->iov_len);
        link->backlog_len += part->iov_len;
    }
    return true;
}

static bool pack(struct link *link, struct outgoing_frame *frame, Meshpb__Request *request,
                 const void *payload, size_t payload_len, uint64_t deadline)
{
    request->version = FRAME_VERSION;
    request->id = ++link->last_id;
    request->timeout_ms = clock_ms_until(deadline);
    link->broken = link->broken || !mesh_frame_pack(frame, &request->base, payload, payload_len);
    return !link->broken;
}

enum link_offer mesh_link_offer(struct link *link, Meshpb__Request *request, const void *payload,
                                size_t payload_len, uint64_t deadline)
{
    bool is_next = mesh_link_flush(link, link_with_grace(deadline));
    enum link_offer outcome = LINK_NOT_SENT;
    struct outgoing_frame frame;

    if (!pack(link, &frame, request, payload, payload_len, deadline))
        return LINK_NOT_SENT;
    size_t size = mesh_frame_unsent(&frame);
    if (is_next && send_by(link, &frame, link_with_grace(deadline)))
        outcome = LINK_SENT;
    else if (!link->broken && mesh_frame_unsent(&frame) < size && add_to_backlog(link, &frame))
        outcome = LINK_BACKLOGGED;
    mesh_frame_free(&frame);
    link->sent |= outcome == LINK_SENT;
    return outcome;
}

void mesh_link_post(struct link *link, Meshpb__Request *request)
{
    struct outgoing_frame frame;

    if (!pack(link, &frame, request, NULL, 0, clock_now()))
        return;
    add_to_backlog(link, &frame);
    mesh_frame_free(&frame);
}

bool mesh_link_send(struct link *link, Meshpb__Request *request, const void *payload,
                    size_t payload_len, uint64_t deadline)
{
    bool whole = mesh_link_offer(link, request, payload, payload_len, deadline) == LINK_SENT;

    link->broken |= !whole;
    return whole;
}

Meshpb__Status mesh_link_ask(struct link *link, Meshpb__Request *request, const void *payload,
                             size_t payload_len, uint64_t deadline)
{
    bool whole = mesh_link_send(link, request, payload, payload_len, deadline);
    Meshpb__Status status;

    do
        status = mesh_link_receive(link, whole ? link_with_grace(deadline) : 0);
    while (status == MESHPB__STATUS__OK && link->reply->id != request->id);
    return status;
}

Meshpb__Status mesh_link_open_and_ask(struct link *link, const char *path, Meshpb__Command command,
                                      const char *program, uint64_t deadline)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    Meshpb__Status status = mesh_link_open(link, path, deadline);

    request.command = command;
    request.name = (char *)program;
    return status == MESHPB__STATUS__OK ? mesh_link_ask(link, &request, NULL, 0, deadline) : status;
}

void mesh_link_close(struct link *link)
{
    int fd = link->fd;

    /* Forgotten first, so that a fork handler never closes a number that has been reused. */
    link->fd = -1;
    if (fd >= 0)
        close(fd);
    mesh_link_close_passed(link);
    forget_reply(link);
    free(link->in);
    free(link->backlog);
    link->in = link->backlog = NULL;
    link->in_start = link->in_end = link->in_capacity = link->backlog_len = 0;
    link->broken = link->sent = false;
}
