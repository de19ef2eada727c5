/* Output. Whatever came from a user or a worker passes through here, and stays text. */
#ifndef ADMIN_PRINT_H
#define ADMIN_PRINT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Escapes all but newlines and tabs, and starts each line after the first with `indent`. */
void print_text(FILE *out, const char *bytes, size_t len, const char *indent);

/*
 * A response on standard output, a piece at a time. A terminal gets it as by print_text, with a
 * newline at its end.
 */
void print_piece(const uint8_t *bytes, size_t len);
void print_end_pieces(void);
bool print_is_to_terminal(void);

/* "meshadm: SUBJECT: MESSAGE" on standard error. The subject may be NULL. */
void print_complaint(const char *subject, const char *message);

/* A string, escaped as by print_text. */
json_t *print_json_text(const char *text);

/* A number that may be too large for jansson. Only print_json can write it. */
json_t *print_json_u64(uint64_t value);

/* Prints one line, and frees the value. */
void print_json(json_t *value);

/* The same, with the bytes last: "output" if they are UTF-8 without NULs, or "output_base64". */
void print_json_with_output(json_t *object, const uint8_t *bytes, size_t len);

#endif
