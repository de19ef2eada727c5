#include "base/text.h"

#include "abi/escape.h"

size_t text_decode(const char *bytes, size_t len, uint32_t *character)
{
    return utf8_decode(bytes, len, character);
}

size_t text_escape(char *out, size_t size, const char *bytes, size_t len)
{
    return escape_text(out, size, bytes, len);
}

size_t text_whole_characters(const char *bytes, size_t len)
{
    for (size_t back = 1; back <= 3 && back <= len; back++)
        if (utf8_length((uint8_t)bytes[len - back]) > back)
            return len - back;
    return len;
}
