/*
 * Stored records: one message of proto/stored.proto to a file, which is replaced atomically.
 *
 * The file is two zstd frames, so `zstd -d` can open it. The first is a skippable one, with four
 * letters for the kind and a little-endian u32 for the version. The second holds the message, with
 * its size and a checksum. Everything here blocks.
 */
#ifndef BASE_RECORD_H
#define BASE_RECORD_H

#include "base/buffer.h"
#include "base/error.h"
#include "proto/stored.pb-c.h"

struct record_kind {
    char tag[4];
    uint32_t version; /* raised only by a change that an older reader cannot ignore */
    const char *name; /* for messages */
    size_t limit;     /* of the packed message */
    const ProtobufCMessageDescriptor *message;
};

extern const struct record_kind record_image, record_state, record_checkpoint;

/* Appends a message to a buffer, so that it can be written later, or elsewhere. */
bool record_pack(const ProtobufCMessage *message, struct buffer *packed);

bool record_write_packed(const char *path, const struct record_kind *kind, const void *packed,
                         size_t len, struct error *error);
bool record_write(const char *path, const struct record_kind *kind, const ProtobufCMessage *message,
                  struct error *error);

/*
 * After a failure errno is ENOENT if there is no such file, EBADMSG if it is damaged or no such
 * record, and EPROTONOSUPPORT if a later version wrote it. The caller frees the buffer regardless.
 */
bool record_read_packed(const char *path, const struct record_kind *kind, struct buffer *packed,
                        struct error *error);

/* The kind's message, for record_free; or NULL. */
void *record_read(const char *path, const struct record_kind *kind, struct error *error);

/* NULL is allowed. */
void record_free(void *message);

#endif
