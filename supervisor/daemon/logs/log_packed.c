#include "daemon/logs/log_packed.h"

#include "base/files.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>
#include <zstd.h>

enum {
    LEVEL = 1, /* the fastest of the usual ones: a flood is paid for by everyone */
    FRAME_BYTES = ZSTD_COMPRESSBOUND(LOG_CHUNK_BYTES),
};

/* Little-endian. A new layout would take another of zstd's 16 skippable magic numbers. */
struct stored_label {
    uint32_t magic, size_of_rest;
    uint64_t last;
    uint32_t frame_bytes, check;
};

struct workspace {
    char chunk[LOG_CHUNK_BYTES];
    char frame[FRAME_BYTES];
};

/* zstd's checksum does not cover a label, and a wrong number would skip lines in silence. */
static uint32_t check_word(uint64_t last, uint32_t frame_bytes)
{
    return ~((uint32_t)last ^ (uint32_t)(last >> 32) ^ frame_bytes * 2654435761U);
}

static bool write_frame(int fd, uint64_t last, const char *frame, uint32_t len)
{
    struct stored_label label = {
        .magic = htole32(ZSTD_MAGIC_SKIPPABLE_START),
        .size_of_rest = htole32(sizeof label - offsetof(struct stored_label, last)),
        .last = htole64(last),
        .frame_bytes = htole32(len),
        .check = htole32(check_word(last, len)),
    };

    return files_write_all(fd, &label, sizeof label) == sizeof label &&
           files_write_all(fd, frame, len) == len;
}

static bool write_chunks(int plain, int packed, ZSTD_CCtx *zstd, struct workspace *space)
{
    uint64_t last = 0;
    ssize_t n;

    for (off_t offset = 0; (n = log_plain_read(plain, offset, space->chunk)) > 0; offset += n) {
        uint64_t number = log_record_last_number(space->chunk, (size_t)n);
        size_t len = ZSTD_compress2(zstd, space->frame, FRAME_BYTES, space->chunk, (size_t)n);

        if (ZSTD_isError(len)) {
            errno = ENOMEM; /* the frame always fits */
            return false;
        }
        last = number > last ? number : last;
        if (!write_frame(packed, last, space->frame, (uint32_t)len))
            return false;
    }
    return n == 0;
}

bool log_packed_write(int plain, int packed)
{
    struct workspace *space = malloc(sizeof *space);
    ZSTD_CCtx *zstd = ZSTD_createCCtx();
    bool ok = space && zstd &&
              !ZSTD_isError(ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel, LEVEL)) &&
              !ZSTD_isError(ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1)) &&
              write_chunks(plain, packed, zstd, space);

    ZSTD_freeCCtx(zstd);
    free(space);
    return ok;
}

bool log_packed_label(int fd, off_t offset, struct log_label *label)
{
    struct stored_label stored;
    struct stat status;

    if (pread(fd, &stored, sizeof stored, offset) != sizeof stored || fstat(fd, &status) < 0)
        return false;

    uint32_t len = le32toh(stored.frame_bytes);
    label->last = le64toh(stored.last);
    label->start = offset + (off_t)sizeof stored;
    label->end = label->start + len;
    return le32toh(stored.magic) == ZSTD_MAGIC_SKIPPABLE_START &&
           le32toh(stored.check) == check_word(label->last, len) && len <= FRAME_BYTES &&
           label->end <= status.st_size;
}

ssize_t log_packed_read(int fd, const struct log_label *label, char chunk[LOG_CHUNK_BYTES])
{
    size_t len = (size_t)(label->end - label->start);
    char *frame = malloc(len);
    ssize_t n = -1;

    if (frame && pread(fd, frame, len, label->start) == (ssize_t)len) {
        size_t result = ZSTD_decompress(chunk, LOG_CHUNK_BYTES, frame, len);

        n = ZSTD_isError(result) || result == 0 ? -1 : (ssize_t)result;
    }
    free(frame);
    return n;
}
