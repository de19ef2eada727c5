/*
 * Makes a worker's bytes harmless in logs, JSON and terminals. libmesh-client needs that as the
 * supervisor does, whose base/text.h describes these functions.
 */
#ifndef ABI_ESCAPE_H
#define ABI_ESCAPE_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* How many bytes a character with this first byte has; 0 if none starts so. */
static inline size_t utf8_length(uint8_t first)
{
    if (first < 0x80)
        return 1;
    if (first < 0xc2 || first > 0xf4)
        return 0;
    return first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
}

static inline size_t utf8_decode(const char *bytes, size_t len, uint32_t *character)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *in = (const uint8_t *)bytes;
    size_t n = len > 0 ? utf8_length(in[0]) : 0;

    if (n == 0 || n > len)
        return 0;
    uint32_t c = n == 1 ? in[0] : in[0] & (0x7FU >> n);
    for (size_t i = 1; i < n; i++) {
        if ((in[i] & 0xc0) != 0x80)
            return 0;
        c = c << 6 | (in[i] & 0x3FU);
    }
    if (c < smallest[n] || c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff))
        return 0;
    *character = c;
    return n;
}

static inline bool steers_a_terminal(uint32_t c)
{
    bool control = (c < 0x20 && c != '\t') || (c >= 0x7f && c <= 0x9f);
    bool breaks_or_reorders = (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);

    return control || breaks_or_reorders;
}

static inline size_t escape_text(char *out, size_t size, const char *bytes, size_t len)
{
    static const char digits[] = "0123456789abcdef";
    size_t used = 0;

    for (size_t i = 0; i < len;) {
        uint32_t c = 0;
        size_t n = utf8_decode(bytes + i, len - i, &c);
        bool keep = n > 0 && !steers_a_terminal(c);

        if (used + (keep ? n : 4) >= size)
            break;
        if (keep) {
            while (n-- > 0)
                out[used++] = bytes[i++];
        } else {
            uint8_t byte = (uint8_t)bytes[i++];
            const char escape[] = {'\\', 'x', digits[byte >> 4], digits[byte & 15]};

            memcpy(out + used, escape, sizeof escape);
            used += sizeof escape;
        }
    }
    out[used] = '\0';
    return used;
}

#endif
