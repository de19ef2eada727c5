/* Keeps bytes from users and workers harmless in logs, JSON and terminals. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

/* Room for any n bytes once escaped, with the NUL. */
#define TEXT_ESCAPED_SIZE(n) (4 * (n) + 1)

/* In a verdict for an administrator, a worker's output follows this. The bridge cuts it there. */
#define TEXT_BEFORE_OUTPUT "; its last output:\n"

/* What some editors put at the start of a file. */
#define TEXT_UTF8_MARK "\xef\xbb\xbf"

/* In a function like printf: formats its arguments into an array, cutting what does not fit. */
#define TEXT_FORMAT_ARGUMENTS(array, format)                                                       \
    do {                                                                                           \
        va_list args;                                                                              \
        va_start(args, format);                                                                    \
        vsnprintf(array, sizeof(array), format, args);                                             \
        va_end(args);                                                                              \
    } while (0)

/* The length of the UTF-8 character that starts `bytes`, or 0 if it is malformed or cut short. */
size_t text_decode(const char *bytes, size_t len, uint32_t *character);

/*
 * Copies bytes as one line of valid UTF-8. Malformed bytes, and characters other than tab that
 * steer a terminal, become \xNN. Escaping twice changes nothing. What does not fit is cut between
 * characters. Returns the length of `out`, which always ends in NUL.
 */
size_t text_escape(char *out, size_t size, const char *bytes, size_t len);

/* The longest start of `bytes` that does not end inside a character. */
size_t text_whole_characters(const char *bytes, size_t len);

#endif
