/* A message for a person, filled in by the function that failed. The caller owns the struct. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <stdbool.h>

struct error {
    char text[1024]; /* one line, safe to print: see text.h */
};

/* Both return false, to end a failing function with. `error` is NULL if nobody wants to know. */
bool error_set(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Adds ": " and what errno means. Leaves errno as it was. */
bool error_errno(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
