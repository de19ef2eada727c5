/*
 * Bytes as the inside of a JSON string, in ASCII. For what may be large or frequent: jansson is
 * several times slower, and makes copies. The spelling is fixed, since a resumed map compares it.
 */
#ifndef ADMIN_SPELL_H
#define ADMIN_SPELL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    SPELL_SLICE = 3 * 2048 /* base64 needs no padding after it */
};

#define SPELL_TEXT_SIZE(n)   (6 * (n)) /* \u0001 */
#define SPELL_BASE64_SIZE(n) ((n) / 3 * 4 + 4)

/* Whether it is UTF-8 without NULs. */
bool spell_is_text(const char *bytes, size_t len);

/* How much of a long text to spell next: at most SPELL_SLICE, and whole characters. */
size_t spell_slice(const char *bytes, size_t len);

/* Both return the length, with no NUL. In text, a byte that is no part of a character is \xNN. */
size_t spell_text(char *out, const char *bytes, size_t len);
size_t spell_base64(char *out, const uint8_t *bytes, size_t len);

#endif
