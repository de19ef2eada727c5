#include "proto/frame.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum frame_state mesh_frame_find(const void *bytes, size_t len, size_t max_message,
                                 struct frame *frame)
{
    struct frame_header header;

    *frame = (struct frame){.size = sizeof header};
    if (len < sizeof header)
        return FRAME_PARTIAL;
    memcpy(&header, bytes, sizeof header);
    if (header.message_len > max_message || header.payload_len > FRAME_MAX_PAYLOAD)
        return FRAME_TOO_LARGE;

    frame->message_len = header.message_len;
    frame->payload_len = header.payload_len;
    frame->size += frame->message_len + frame->payload_len;
    if (len < frame->size)
        return FRAME_PARTIAL;
    frame->message = (const uint8_t *)bytes + sizeof header;
    frame->payload = frame->message + frame->message_len;
    return FRAME_WHOLE;
}

bool mesh_frame_pack(struct outgoing_frame *frame, const ProtobufCMessage *message,
                     const void *payload, size_t payload_len)
{
    struct frame_header header = {(uint32_t)protobuf_c_message_get_packed_size(message),
                                  (uint32_t)payload_len};
    size_t len = sizeof header + header.message_len;

    frame->files.count = 0;
    frame->large = NULL;
    if (len > sizeof frame->small && !(frame->large = malloc(len)))
        return false;

    uint8_t *start = frame->large ? frame->large : frame->small;
    memcpy(start, &header, sizeof header);
    protobuf_c_message_pack(message, start + sizeof header);
    frame->parts[0] = (struct iovec){start, len};
    frame->parts[1] = (struct iovec){(void *)payload, payload_len};
    return true;
}

bool mesh_frame_may_retry(int code)
{
    return code == EAGAIN || code == EINTR || code == ENOMEM || code == ENOBUFS;
}

bool mesh_frame_send(struct outgoing_frame *frame, int fd)
{
    struct msghdr message = {.msg_iov = frame->parts, .msg_iovlen = 2};
    size_t fd_bytes = frame->files.count * sizeof(int);
    union frame_control control;

    if (fd_bytes > 0) {
        control = (union frame_control){0};
        control.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(fd_bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&control.header), frame->files.fds, fd_bytes);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(fd_bytes);
    }
    ssize_t sent = sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0)
        return mesh_frame_may_retry(errno);
    frame->files.count = 0;
    for (struct iovec *part = frame->parts; sent > 0; part++) {
        size_t n = (size_t)sent < part->iov_len ? (size_t)sent : part->iov_len;

        *part = (struct iovec){(char *)part->iov_base + n, part->iov_len - n};
        sent -= (ssize_t)n;
    }
    return true;
}

size_t mesh_frame_unsent(const struct outgoing_frame *frame)
{
    return frame->parts[0].iov_len + frame->parts[1].iov_len;
}

void mesh_frame_free(struct outgoing_frame *frame)
{
    free(frame->large);
}
