/* All of top's text is written here, so that no bytes or locale can take it off its row. */
#ifndef ADMIN_TOP_CURSOR_H
#define ADMIN_TOP_CURSOR_H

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
    CURSOR_NUMBER_SIZE = 24
};

struct cursor {
    int row, column;
};

/* Once curses has started. */
void cursor_prepare(void);

/* What passes the right edge is cut. */
void cursor_write(struct cursor *cursor, enum ink ink, const char *text);
void cursor_print(struct cursor *cursor, enum ink ink, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* To the right edge: spaces, or a line. */
void cursor_fill(struct cursor *cursor, enum ink ink);
void cursor_rule(struct cursor *cursor);

/* One cell of a chart, for a share from 0 to 1. */
void cursor_bar(struct cursor *cursor, enum ink ink, double share);

/* These return `out`, which gets three digits or so and a unit. */
const char *cursor_count(char out[CURSOR_NUMBER_SIZE], double count);
const char *cursor_bytes(char out[CURSOR_NUMBER_SIZE], uint64_t bytes);
const char *cursor_duration(char out[CURSOR_NUMBER_SIZE], uint64_t ns);

#endif
