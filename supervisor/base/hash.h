/* 64-bit hashes, which tell accidental changes apart and are no defence against deliberate ones. */
#ifndef BASE_HASH_H
#define BASE_HASH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HASH_START UINT64_C(0xcbf29ce484222325)

/* FNV-1a. */
void hash_mix(uint64_t *hash, const void *bytes, size_t len);

/* Mixes in all that is left in a descriptor. False, with errno, if it cannot be read. */
bool hash_mix_file(uint64_t *hash, int fd);

/* Of a file's contents, a word at a time. It is never 0. Results files hold it, so it is fixed. */
uint64_t hash_contents(const void *bytes, size_t len);

/* The same of a regular file, however large. 0 if it cannot be read. */
uint64_t hash_file_contents(int fd);

#endif
