#include "base/hash.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

void hash_mix(uint64_t *hash, const void *bytes, size_t len)
{
    uint64_t value = *hash;

    for (size_t i = 0; i < len; i++)
        value = (value ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    *hash = value;
}

bool hash_mix_file(uint64_t *hash, int fd)
{
    char chunk[32 * 1024];
    ssize_t n;

    while ((n = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk))) > 0)
        hash_mix(hash, chunk, (size_t)n);
    return n == 0;
}

/* A round of XXH64. */
static uint64_t mix_word(uint64_t hash, uint64_t word)
{
    hash += word * 0xc2b2ae3d27d4eb4f;
    return (hash << 31 | hash >> 33) * 0x9e3779b185ebca87;
}

/* All but the last part of the contents must be whole words. */
static uint64_t mix_part(uint64_t hash, const char *rest, size_t len)
{
    uint64_t word; /* little-endian */

    for (; len >= sizeof word; rest += sizeof word, len -= sizeof word) {
        memcpy(&word, rest, sizeof word);
        hash = mix_word(hash, word);
    }
    hash_mix(&hash, rest, len);
    return hash;
}

uint64_t hash_contents(const void *bytes, size_t len)
{
    uint64_t hash = mix_part(mix_word(HASH_START, len), bytes, len);

    return hash != 0 ? hash : 1;
}

uint64_t hash_file_contents(int fd)
{
    char chunk[64 * 1024];
    struct stat status;

    if (fstat(fd, &status) < 0)
        return 0;
    uint64_t hash = mix_word(HASH_START, (uint64_t)status.st_size);
    for (off_t at = 0; at < status.st_size; at += (off_t)sizeof chunk) {
        size_t len = MIN((size_t)(status.st_size - at), sizeof chunk);

        if (pread(fd, chunk, len, at) != (ssize_t)len)
            return 0;
        hash = mix_part(hash, chunk, len);
    }
    return hash != 0 ? hash : 1;
}
