/* What the parts of the TOML reader share: a position in the text, and messages about it. */
#ifndef MANIFEST_TOML_SCAN_H
#define MANIFEST_TOML_SCAN_H

#include "manifest/toml.h"

struct scan {
    const char *at, *end;
    unsigned line;
    struct toml_text key;      /* the top-level key whose value is being read */
    char *out;                 /* where the next decoded string goes */
    struct toml_value *unused; /* where the next value goes */
    const char *path;
    struct error *error;
};

/* NUL past the end, which is unambiguous once scan_check_encoding has passed. */
static inline char scan_peek(const struct scan *scan, size_t ahead)
{
    if (ahead >= (size_t)(scan->end - scan->at))
        return '\0';
    return scan->at[ahead];
}

/* The value of a hexadecimal digit, or 16. */
unsigned scan_digit(char c);

/* Each of these moves past what it names, if that comes next. */
bool scan_take(struct scan *scan, const char *text);
bool scan_newline(struct scan *scan);
void scan_blanks(struct scan *scan);
void scan_comment(struct scan *scan);

bool scan_at_line_end(const struct scan *scan);

/* From here to the line's end or one of `stops`, without trailing blanks. */
struct toml_text scan_until(const struct scan *scan, const char *stops);

/* Skips a byte order mark. Refuses all but UTF-8, and control characters, which no part allows. */
bool scan_check_encoding(struct scan *scan);

/* Why the next character is not the ASCII one that it looks like, and the fix; or NULL. */
const char *scan_lookalike(const struct scan *scan);

/* Both return false. The second says what comes next in place of `wanted`. */
bool scan_fail(const struct scan *scan, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
bool scan_unexpected(const struct scan *scan, const char *wanted, const char *fix);

/* toml_string.c: any of the four kinds, from its opening quote. */
bool scan_string(struct scan *scan, struct toml_text *string);

/* toml_scalar.c: a number, boolean, date or time. */
bool scan_scalar(struct scan *scan, struct toml_value *value);

#endif
