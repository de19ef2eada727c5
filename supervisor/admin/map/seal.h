/*
 * A *seal* is an extended attribute that says where an output file came from. It holds the file's
 * time too, so any later write breaks it. A file without a whole seal is the user's own.
 */
#ifndef ADMIN_MAP_SEAL_H
#define ADMIN_MAP_SEAL_H

#include <stdbool.h>
#include <stdint.h>

struct map_seal {
    uint64_t author; /* a hash of the batch and the input's path */
    uint64_t source; /* the hash of the input's bytes */
};

/* After the last write. Where the file system cannot hold a seal, the file gets none. */
void map_seal_write(int fd, struct map_seal seal);

/* Zeros if it has none that is whole. False if its file system cannot hold one. */
bool map_seal_read(int fd, struct map_seal *seal);

#endif
