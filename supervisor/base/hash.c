#include "base/hash.h"

#include <errno.h>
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
