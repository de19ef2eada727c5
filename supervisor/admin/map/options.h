/* map's part of the command line. */
#ifndef ADMIN_MAP_OPTIONS_H
#define ADMIN_MAP_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MAP_MOST_READS = 256
};

struct map_options {
    bool nul, files, resume, retry_failed, keeps_order, is_raw, overwrites;
    const char *range, *out_dir, *suffix, *results;
    uint64_t first, last; /* of the range, once it is checked */

    /* If the operands are a command. */
    bool has_command, network;
    uint32_t jobs; /* or 0 */
    char *reads[MAP_MOST_READS];
    size_t read_count;
};

extern const char map_help[];

#endif
