/* FNV-1a, 64 bits. It tells accidental changes apart, and is no defence against deliberate ones. */
#ifndef BASE_HASH_H
#define BASE_HASH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HASH_START UINT64_C(0xcbf29ce484222325)

void hash_mix(uint64_t *hash, const void *bytes, size_t len);

/* Mixes in all that is left in a descriptor. False, with errno, if it cannot be read. */
bool hash_mix_file(uint64_t *hash, int fd);

#endif
