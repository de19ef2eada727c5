#include "base/record.h"

#include "base/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>
#include <zstd_errors.h>

const struct record_kind record_image = {
    {'I', 'M', 'A', 'G'}, 1, "record of an image", 64 * 1024, &meshpb__stored_image__descriptor};
const struct record_kind record_state = {
    {'S', 'T', 'A', 'T'}, 1, "state file", 8 * 1024 * 1024, &meshpb__stored_state__descriptor};
const struct record_kind record_checkpoint = {
    {'V', 'I', 'E', 'W'}, 1, "checkpoint", 8 * 1024 * 1024, &meshpb__checkpoint__descriptor};

struct header {
    uint32_t magic, size;
    char tag[4];
    uint32_t version;
};

/* RFC 8878, 3.1.1.1.1: the byte after a frame's magic number says whether it has a checksum. */
enum {
    DESCRIPTOR_BYTE = 4,
    HAS_CHECKSUM = 4
};

static struct header header_of(const struct record_kind *kind)
{
    struct header header = {ZSTD_MAGIC_SKIPPABLE_START, 8, {0}, kind->version};

    memcpy(header.tag, kind->tag, sizeof header.tag);
    return header;
}

bool record_pack(const ProtobufCMessage *message, struct buffer *packed)
{
    /* One more, so that even an empty message has an address. */
    if (!buffer_reserve(packed, protobuf_c_message_get_packed_size(message) + 1))
        return false;
    packed->len += protobuf_c_message_pack(message, (uint8_t *)packed->data + packed->len);
    return true;
}

/* With room for the bound, it can only fail for lack of memory. Returns the length, or 0. */
static size_t compress(void *out, size_t room, const void *bytes, size_t len)
{
    ZSTD_CCtx *context = ZSTD_createCCtx();

    if (!context)
        return 0;
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, 1);
    size_t result = ZSTD_compress2(context, out, room, bytes, len);
    ZSTD_freeCCtx(context);
    return ZSTD_isError(result) ? 0 : result;
}

bool record_write_packed(const char *path, const struct record_kind *kind, const void *packed,
                         size_t len, struct error *error)
{
    const struct header header = header_of(kind);

    if (len > kind->limit)
        return error_set(error, "cannot write %s: a %s may have %zu bytes, and this has %zu", path,
                         kind->name, kind->limit, len);
    size_t room = ZSTD_compressBound(len);
    char *file = malloc(sizeof header + room);
    size_t used = file ? compress(file + sizeof header, room, packed, len) : 0;
    bool ok = used > 0 ? files_replace(path, memcpy(file, &header, sizeof header),
                                       sizeof header + used, error)
                       : error_set(error, "cannot write %s: out of memory", path);
    free(file);
    return ok;
}

bool record_write(const char *path, const struct record_kind *kind, const ProtobufCMessage *message,
                  struct error *error)
{
    struct buffer packed = {.limit = kind->limit};
    bool ok = record_pack(message, &packed)
                  ? record_write_packed(path, kind, packed.data, packed.len, error)
                  : error_errno(error, "cannot write %s", path);

    buffer_free(&packed);
    return ok;
}

static bool damaged(const char *path, const struct record_kind *kind, const char *how,
                    struct error *error)
{
    error_set(error, "the %s %s is damaged: %s", kind->name, path, how);
    errno = EBADMSG;
    return false;
}

static bool check_header(const struct buffer *file, const char *path,
                         const struct record_kind *kind, struct error *error)
{
    struct header ours = header_of(kind), theirs = ours;

    if (file->len > 0)
        memcpy(&theirs, file->data, file->len < sizeof theirs ? file->len : sizeof theirs);
    if (memcmp(&theirs, &ours, offsetof(struct header, version)) != 0 || theirs.version == 0) {
        error_set(error, "%s is not a %s", path, kind->name);
        errno = EBADMSG;
        return false;
    }
    if (theirs.version > ours.version) {
        error_set(error, "the %s %s has format %u, and this version of meshvisor reads up to %u",
                  kind->name, path, theirs.version, ours.version);
        errno = EPROTONOSUPPORT;
        return false;
    }
    return file->len > sizeof ours + DESCRIPTOR_BYTE ||
           damaged(path, kind, "it is cut short", error);
}

static bool expand(const char *frame, size_t len, const char *path, const struct record_kind *kind,
                   struct buffer *packed, struct error *error)
{
    size_t whole = ZSTD_findFrameCompressedSize(frame, len);
    unsigned long long size = ZSTD_getFrameContentSize(frame, len);

    if (ZSTD_getErrorCode(whole) == ZSTD_error_srcSize_wrong)
        return damaged(path, kind, "it is cut short", error);
    /* An unknown size, and an error, are both above any limit. */
    if (whole != len || size > kind->limit || !(frame[DESCRIPTOR_BYTE] & HAS_CHECKSUM))
        return damaged(path, kind, "its framing is wrong", error);
    *packed = (struct buffer){.limit = (size_t)size + 1};
    if (!buffer_reserve(packed, packed->limit))
        return error_errno(error, "cannot read %s", path);

    size_t result = ZSTD_decompress(packed->data, (size_t)size, frame, len);
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) {
        errno = ENOMEM;
        return error_errno(error, "cannot read %s", path);
    }
    if (result != size)
        return damaged(path, kind, "it does not match its checksum", error);
    packed->len = result;
    return true;
}

bool record_read_packed(const char *path, const struct record_kind *kind, struct buffer *packed,
                        struct error *error)
{
    struct buffer file = {.limit = sizeof(struct header) + ZSTD_compressBound(kind->limit)};

    *packed = (struct buffer){0};
    bool ok = files_read(path, &file, error) && check_header(&file, path, kind, error) &&
              expand(file.data + sizeof(struct header), file.len - sizeof(struct header), path,
                     kind, packed, error);
    buffer_free(&file);
    return ok;
}

void *record_read(const char *path, const struct record_kind *kind, struct error *error)
{
    struct buffer packed;
    ProtobufCMessage *message = NULL;

    if (record_read_packed(path, kind, &packed, error)) {
        errno = 0;
        message =
            protobuf_c_message_unpack(kind->message, NULL, packed.len, (uint8_t *)packed.data);
        if (!message && errno == ENOMEM)
            error_errno(error, "cannot read %s", path);
        else if (!message)
            damaged(path, kind, "its message cannot be parsed", error);
    }
    buffer_free(&packed);
    return message;
}

void record_free(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}
