/*
 * How messages travel on the control socket, a Unix stream.
 *
 * A frame is a header, a message from control.proto, and a payload of raw bytes. Keeping payloads
 * out of the message saves copies, and lets the supervisor parse no more than 4 KiB from anyone.
 */
#ifndef PROTO_FRAME_H
#define PROTO_FRAME_H

#include "proto/control.pb-c.h"

#include <stdbool.h>
#include <sys/socket.h>

enum {
    /* Raised only by a change that an older peer cannot ignore. */
    FRAME_VERSION = 1,

    FRAME_MAX_REQUEST = 4 * 1024,
    FRAME_MAX_REPLY = 8 * 1024 * 1024,
    FRAME_MAX_PAYLOAD = 8 * 1024 * 1024,
    FRAME_MAX_FILES = 3,
};

/* Little-endian, like the mailbox. */
struct frame_header {
    uint32_t message_len, payload_len;
};

/* A received frame. Its pointers are into the bytes that it was found in. */
struct frame {
    const uint8_t *message, *payload;
    size_t message_len, payload_len;
    size_t size; /* of all of it; while the header is incomplete, of the header */
};

enum frame_state {
    FRAME_WHOLE,
    FRAME_PARTIAL,
    FRAME_TOO_LARGE
};

enum frame_state mesh_frame_find(const void *bytes, size_t len, size_t max_message,
                                 struct frame *frame);

/* The descriptors that a frame carries. */
struct frame_files {
    size_t count;
    int fds[FRAME_MAX_FILES];
};

union frame_control {
    char bytes[CMSG_SPACE(FRAME_MAX_FILES * sizeof(int))];
    struct cmsghdr header;
};

/* A frame on its way out. It borrows the payload. */
struct outgoing_frame {
    struct iovec parts[2];    /* what is still to be sent */
    struct frame_files files; /* to pass along with the first byte */
    uint8_t *large;
    uint8_t small[256]; /* so that a call allocates nothing */
};

bool mesh_frame_pack(struct outgoing_frame *frame, const ProtobufCMessage *message,
                     const void *payload, size_t payload_len);

/* Whether a socket is still sound after a call on it has failed with this errno. */
bool mesh_frame_may_retry(int code);

/* Sends what the socket takes without waiting. False, with errno, if the socket is broken. */
bool mesh_frame_send(struct outgoing_frame *frame, int fd);

size_t mesh_frame_unsent(const struct outgoing_frame *frame);
void mesh_frame_free(struct outgoing_frame *frame);

#endif
