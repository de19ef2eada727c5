/*
 * The frames of a crash report's backtrace, named from the very bytes that crashed: the report's
 * copy of the image, or a file that still has the same build id.
 */
#ifndef STACKS_FRAMES_H
#define STACKS_FRAMES_H

#include "abi/stack_lines.h"
#include "proto/stored.pb-c.h"
#include "stacks/symbols.h"

#include <stdbool.h>

enum {
    FRAMES_MOST = 4 * STACK_FRAMES, /* with those of inlined functions */
    FRAMES_OPEN_FILES = 8 * STACK_MODULES,
    FRAMES_LONGEST_LINE = 8192,
};

struct stack_frame {
    const char *module; /* NULL if it was in none, and then the offset is an address */
    uint64_t offset;
    struct source source;
    bool is_inlined; /* into the next */
    bool is_runtime; /* in a library of C, of C++ or of the SDK */
};

struct frames {
    size_t count;
    struct stack_frame list[FRAMES_MOST];
};

/* It keeps files open from one report to the next. Start from zero, but for the first two. */
struct frame_namer {
    const char *archive; /* the folder of the reports, or NULL */
    bool skips_runtime;  /* whose debug information takes a while to read */
    size_t count;
    struct named_file {
        char *path, *build_id;
        struct symbols *symbols; /* NULL if it is not that file any more */
    } files[FRAMES_OPEN_FILES];
};

/* The frames point into the report, and last until the namer is next used. */
void frames_name(struct frame_namer *namer, const Meshpb__CrashReport *report,
                 struct frames *frames);

void frames_close_namer(struct frame_namer *namer);

/* One line, escaped, without its end. */
void frames_describe(const struct stack_frame *frame, char *out, size_t size);

#endif
