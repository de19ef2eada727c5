/* map's part of the command line. */
#ifndef ADMIN_MAP_OPTIONS_H
#define ADMIN_MAP_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

struct map_options {
    bool nul, files, resume, retry_failed;
    const char *range, *out_dir, *results;
    uint64_t first, last; /* of the range, once it is checked */
};

extern const char map_help[];

#endif
