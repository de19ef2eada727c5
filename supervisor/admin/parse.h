/* The values that a command line can hold. */
#ifndef ADMIN_PARSE_H
#define ADMIN_PARSE_H

#include <stdbool.h>
#include <stdint.h>

/* Decimal, or hex after 0x. A leading zero does not mean octal. */
bool parse_u32(const char *text, uint32_t *value);
bool parse_u64(const char *text, uint64_t *value);

/* A number, perhaps with a fraction, and then ms, s, m or h. A bare number is seconds. */
bool parse_duration(const char *text, int32_t *ms);

#endif
