/*
 * --out-dir: each response as a file, at its input's path.
 *
 * No link under the folder is followed, and a file has its name only once it is whole. What is
 * there already is kept, unless a killed run of this batch may have left it unrecorded.
 */
#ifndef ADMIN_MAP_OUTPUTS_H
#define ADMIN_MAP_OUTPUTS_H

#include "admin/map/inputs.h"

#include <limits.h>

struct map_outputs {
    const char *path;
    const char *results; /* or NULL */
    int root;
    uint64_t ours_since_ns; /* files written since then may be replaced; CLOCK_NEVER for none */

    /* The latest folder, since inputs mostly come folder by folder. */
    int folder;
    char folder_name[PATH_MAX];

    char written[2 * PATH_MAX]; /* the latest file */
};

#define MAP_OUTPUTS_CLOSED ((struct map_outputs){.root = -1, .folder = -1})

bool map_outputs_open(struct map_outputs *outputs, const struct map_options *options,
                      uint64_t ours_since_ns, struct error *error);

/* Whether the name of a file that could be read has a place under the folder. */
bool map_outputs_check(const struct map_input *input, struct error *error);

/* After a failure errno is ENOSPC or EDQUOT if the disk is full. */
bool map_outputs_write(struct map_outputs *outputs, const struct map_input *input,
                       const void *bytes, size_t len, struct error *error);

void map_outputs_close(struct map_outputs *outputs);

#endif
