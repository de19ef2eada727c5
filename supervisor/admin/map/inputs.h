/* A batch's inputs, one at a time: the lines of standard input, or the items of a range. */
#ifndef ADMIN_MAP_INPUTS_H
#define ADMIN_MAP_INPUTS_H

#include "admin/map/options.h"
#include "base/buffer.h"
#include "base/error.h"

#include <limits.h>

enum {
    MAP_CUT_BYTES = 256,       /* what is kept of a line that is too long to hold */
    MAP_LARGEST_FILE = 1 << 30 /* that can have been a request or a response */
};

struct map_input {
    uint64_t index, item;
    bool is_item;
    bool is_cut;   /* `text` is only the line's start */
    bool is_blank; /* it is a gap in a list of files, which has an index and nothing else */
    const char *text;
    size_t len;
    uint64_t hash; /* of the file that it names, once that has been read; or 0 */
};

enum map_supply {
    MAP_GOT,
    MAP_STARVED, /* standard input has no whole line yet */
    MAP_END,
    MAP_BROKEN,
};

struct map_inputs {
    const struct map_options *options;
    size_t longest; /* line that is held whole */
    struct buffer held;
    size_t start, scanned; /* in `held`: the next line, and how far it has no end */
    bool is_cutting, at_end;
    uint64_t count, blanks, empties; /* the last are requests of no bytes */
    uint64_t bytes_read, size;       /* the size is 0 if it is unknown */
};

void map_inputs_init(struct map_inputs *inputs, const struct map_options *options,
                     size_t request_limit);

/* The text lasts until the next call. Unless `may_wait`, it never blocks. */
enum map_supply map_inputs_next(struct map_inputs *inputs, bool may_wait, struct map_input *input,
                                struct error *error);

/* How many there will be in all: an estimate for a file, and 0 if there is no telling. */
double map_inputs_expected(const struct map_inputs *inputs);

/* The path that an input names, if it can be one. */
bool map_inputs_path(const struct map_input *input, char path[PATH_MAX], struct error *error);

/* Reads and hashes that file. After a failure errno is as for files_read. */
bool map_inputs_read_file(struct map_input *input, struct buffer *body, struct error *error);

void map_inputs_free(struct map_inputs *inputs);

#endif
