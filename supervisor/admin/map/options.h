/* map's part of the command line. */
#ifndef ADMIN_MAP_OPTIONS_H
#define ADMIN_MAP_OPTIONS_H

#include "base/error.h"

#include <stdint.h>

struct map_options {
    bool nul, files, resume, retry_failed;
    const char *range, *out_dir, *results;
    uint64_t first, last; /* of the range, once it is checked */
};

/* Far from the other commands' codes. */
enum map_option {
    MAP_FILES = 'M' << 8,
    MAP_OUT_DIR,
    MAP_RANGE,
    MAP_RESULTS,
    MAP_RESUME,
    MAP_RETRY_FAILED,
};

/* clang-format off */
#define MAP_LONG_OPTIONS                                \
    {"null", no_argument, NULL, '0'},                   \
    {"files", no_argument, NULL, MAP_FILES},            \
    {"out-dir", required_argument, NULL, MAP_OUT_DIR},  \
    {"range", required_argument, NULL, MAP_RANGE},      \
    {"results", required_argument, NULL, MAP_RESULTS},  \
    {"resume", no_argument, NULL, MAP_RESUME},          \
    {"retry-failed", no_argument, NULL, MAP_RETRY_FAILED}
/* clang-format on */

extern const char map_help[];

/* False if the option is not one of map's. */
bool map_take_option(struct map_options *options, int option, const char *value);

/* Checks them together, and fills in what they imply. */
bool map_check_options(struct map_options *options, uint32_t arg, struct error *error);

#endif
