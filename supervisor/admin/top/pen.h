/* Writing on top's screen. Whatever the bytes and the locale, they stay text and on their row. */
#ifndef ADMIN_TOP_PEN_H
#define ADMIN_TOP_PEN_H

#include <stdbool.h>
#include <stdint.h>

enum ink {
    INK_PLAIN,
    INK_GOOD,
    INK_WARNING,
    INK_BAD,
    INK_LABEL,
    INK_STRONG,
    INK_SELECTED,
    INKS
};

enum {
    PEN_NUMBER_SIZE = 24
};

struct pen {
    int row, column;
};

/* Once curses has started. */
void pen_prepare(void);

/* What passes the right edge is cut. */
void pen_write(struct pen *pen, enum ink ink, const char *text);
void pen_print(struct pen *pen, enum ink ink, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* To the right edge: spaces, or a line. */
void pen_fill(struct pen *pen, enum ink ink);
void pen_rule(struct pen *pen);

/* One cell of a chart, for a share from 0 to 1. */
void pen_bar(struct pen *pen, enum ink ink, double share);

/* These return `out`, which gets three digits or so and a unit. */
const char *pen_count(char out[PEN_NUMBER_SIZE], double count);
const char *pen_bytes(char out[PEN_NUMBER_SIZE], uint64_t bytes);
const char *pen_duration(char out[PEN_NUMBER_SIZE], uint64_t ns);

#endif
