#include "admin/parse.h"

#include "base/array.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

bool parse_u64(const char *text, uint64_t *value)
{
    bool hex = text[0] == '0' && (text[1] == 'x' || text[1] == 'X');
    const char *digits = hex ? text + 2 : text;

    if (!digits[0] || digits[strspn(digits, hex ? "0123456789abcdefABCDEF" : "0123456789")])
        return false;
    errno = 0;
    *value = strtoull(digits, NULL, hex ? 16 : 10);
    return errno == 0;
}

bool parse_u32(const char *text, uint32_t *value)
{
    uint64_t number;

    if (!parse_u64(text, &number))
        return false;
    *value = (uint32_t)number;
    return number <= UINT32_MAX;
}

bool parse_duration(const char *text, int32_t *ms)
{
    static const struct {
        const char *name;
        double ms;
    } units[] = {{"ms", 1}, {"s", 1000}, {"", 1000}, {"m", 60e3}, {"h", 3600e3}};
    char *unit;
    double number = strtod(text, &unit);

    if (unit == text || unit != text + strspn(text, "0123456789."))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(units); i++) {
        if (strcmp(unit, units[i].name) == 0 && number * units[i].ms < INT32_MAX) {
            *ms = (int32_t)(number * units[i].ms + 0.999); /* never round a wait down to none */
            return true;
        }
    }
    return false;
}
