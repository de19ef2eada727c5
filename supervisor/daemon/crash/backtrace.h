/*
 * Where a worker says that it was, read from the lines of abi/stack_lines.h. They are not trusted:
 * what they may fill is bounded, and the first that makes no sense ends the stack. The daemon opens
 * none of the files that they name. meshadm does, to find functions and lines.
 */
#ifndef CRASH_BACKTRACE_H
#define CRASH_BACKTRACE_H

#include "abi/stack_lines.h"
#include "proto/stored.pb-c.h"

#include <stdbool.h>

/* Start from zero. It holds no pointer, so it can be copied. */
struct backtrace {
    bool has_begun, has_ended;
    bool has_fault_address;
    uint64_t fault_address;

    size_t frame_count;
    uint32_t frame_modules[STACK_FRAMES]; /* from 1, or 0 for none */
    uint64_t frame_offsets[STACK_FRAMES];

    size_t module_count, text_len;
    struct {
        uint16_t build_id, path; /* in `text` */
    } modules[STACK_MODULES];

    /* Small enough for a list of all reports to fit in one reply. */
    char text[1664];
    char folder[256], image[48];
    bool has_write_paths;

    bool has_script;
    char script[1280]; /* escaped lines, each after a newline */
};

/* Takes any status line, and passes over those that are not a stack's. */
void backtrace_take_line(struct backtrace *backtrace, const char *line);

/* What its paths mean: the folder that the process started in, and the name of its image. */
void backtrace_set_origin(struct backtrace *backtrace, const char *folder, const char *image,
                          bool has_write_paths);

struct backtrace_message {
    Meshpb__Backtrace whole;
    Meshpb__BacktraceModule modules[STACK_MODULES], *list[STACK_MODULES];
};

/* NULL if no stack was told. The result points into both arguments. */
Meshpb__Backtrace *backtrace_to_message(const struct backtrace *backtrace,
                                        struct backtrace_message *message);

#endif
