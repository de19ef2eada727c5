/*
 * An input's line of JSON: writing it, and recognising it again.
 *
 * Not with jansson, which takes several times as long as the call, and cannot read a u64. The
 * spelling is fixed, since a resume compares it. What appends is false only if memory ran out.
 */
#ifndef ADMIN_MAP_LINE_H
#define ADMIN_MAP_LINE_H

#include "admin/map/runner.h"

bool map_line_append(struct buffer *out, const struct map_input *input,
                     const struct map_reply *reply);

/* Only the members that say what the input was. */
bool map_line_append_input(struct buffer *out, const struct map_input *input);

struct map_line {
    uint64_t index;
    bool is_ok, is_cut;
    const char *input; /* as map_line_append_input spelt it */
    size_t input_len;
    uint64_t input_hash, output_hash; /* of the files, or 0 */
};

/* `text` has its newline, and a NUL after that. */
bool map_line_parse(const char *text, size_t len, struct map_line *line);

/* Whether this could be what is left of a line whose writer was killed. */
bool map_line_is_start(const char *text, size_t len);

#endif
