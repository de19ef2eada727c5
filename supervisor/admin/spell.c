#include "admin/spell.h"

#include "base/text.h"

#include <string.h>

enum {
    BLOCK = 16
};

static char *put_unit(char *to, uint32_t unit)
{
    *to++ = '\\';
    *to++ = 'u';
    for (int shift = 12; shift >= 0; shift -= 4)
        *to++ = "0123456789ABCDEF"[unit >> shift & 15];
    return to;
}

static char *put_escape(char *to, uint32_t c)
{
    static const char letters[128] = {
        ['"'] = '"', ['\\'] = '\\', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'};

    if (c >= 0x10000)
        return put_unit(put_unit(to, 0xd800 + ((c - 0x10000) >> 10)), 0xdc00 + (c & 0x3ff));
    if (c >= sizeof letters || !letters[c])
        return put_unit(to, c);
    *to++ = '\\';
    *to++ = letters[c];
    return to;
}

static bool is_plain(uint8_t c)
{
    return (c >= ' ') & (c < 0x7f) & (c != '"') & (c != '\\');
}

/* How many whole blocks at the start need no escape, in bytes. The compiler vectorises a block. */
static size_t plain_start(const char *bytes, size_t len)
{
    size_t done = 0;

    for (; len - done >= BLOCK; done += BLOCK) {
        uint8_t others = 0;

        for (size_t i = 0; i < BLOCK; i++)
            others |= (uint8_t)!is_plain((uint8_t)bytes[done + i]);
        if (others)
            break;
    }
    return done;
}

bool spell_is_text(const char *bytes, size_t len)
{
    uint32_t c;

    for (size_t i = plain_start(bytes, len), n; i < len; i += n) {
        n = (uint8_t)bytes[i] < 0x80 ? bytes[i] != '\0' : text_decode(bytes + i, len - i, &c);
        if (n == 0)
            return false;
    }
    return true;
}

size_t spell_text(char *out, const char *bytes, size_t len)
{
    size_t i = plain_start(bytes, len);
    char *to = mempcpy(out, bytes, i);

    while (i < len) {
        uint32_t c = (uint8_t)bytes[i];

        if (is_plain((uint8_t)c)) {
            *to++ = bytes[i++];
            continue;
        }
        size_t n = c ? text_decode(bytes + i, len - i, &c) : 0;
        to = n > 0 ? put_escape(to, c) : to + sprintf(to, "\\\\x%02x", c);
        i += n > 0 ? n : 1;
    }
    return (size_t)(to - out);
}

size_t spell_slice(const char *bytes, size_t len)
{
    return len <= SPELL_SLICE ? len : text_whole_characters(bytes, SPELL_SLICE);
}

size_t spell_base64(char *out, const uint8_t *bytes, size_t len)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t used = 0;

    for (size_t i = 0; i < len; i += 3) {
        size_t left = len - i;
        uint32_t group = (uint32_t)bytes[i] << 16 | (left > 1 ? (uint32_t)bytes[i + 1] << 8 : 0) |
                         (left > 2 ? bytes[i + 2] : 0U);

        out[used++] = digits[group >> 18];
        out[used++] = digits[group >> 12 & 63];
        out[used++] = (char)(left > 1 ? digits[group >> 6 & 63] : '=');
        out[used++] = (char)(left > 2 ? digits[group & 63] : '=');
    }
    return used;
}
