/* Values without quotes or brackets, and what was meant by a word that is none of them. */
#include "manifest/toml_scan.h"

#include "base/array.h"

#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool take_digits(struct scan *scan, unsigned count, unsigned min, unsigned max,
                        unsigned *number)
{
    for (*number = 0; count > 0; count--) {
        unsigned digit = scan_digit(scan_peek(scan, 0));

        if (digit >= 10)
            return false;
        *number = *number * 10 + digit;
        scan->at++;
    }
    return *number >= min && *number <= max;
}

static unsigned days_in(unsigned year, unsigned month)
{
    static const uint8_t days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);

    return month == 2 && leap ? 29 : days[month - 1];
}

static bool take_date(struct scan *scan)
{
    unsigned year, month, day;

    return take_digits(scan, 4, 0, 9999, &year) && scan_take(scan, "-") &&
           take_digits(scan, 2, 1, 12, &month) && scan_take(scan, "-") &&
           take_digits(scan, 2, 1, days_in(year, month), &day);
}

static bool take_hours_and_minutes(struct scan *scan)
{
    unsigned number;

    return take_digits(scan, 2, 0, 23, &number) && scan_take(scan, ":") &&
           take_digits(scan, 2, 0, 59, &number);
}

static bool take_time_of_day(struct scan *scan)
{
    unsigned second; /* 60 is a leap second */

    if (!take_hours_and_minutes(scan) || !scan_take(scan, ":") ||
        !take_digits(scan, 2, 0, 60, &second))
        return false;
    if (!scan_take(scan, "."))
        return true;
    const char *fraction = scan->at;
    while (scan_digit(scan_peek(scan, 0)) < 10)
        scan->at++;
    return scan->at > fraction;
}

static bool take_offset(struct scan *scan)
{
    if (scan_take(scan, "+") || scan_take(scan, "-"))
        return take_hours_and_minutes(scan);
    return scan_take(scan, "Z") || scan_take(scan, "z");
}

/* As RFC 3339 has them. No key needs one's value, so it is only checked to exist. */
static bool is_date_time(struct toml_text word)
{
    struct scan scan = {.at = word.bytes, .end = word.bytes + word.len};

    if (scan_peek(&scan, 2) == ':')
        return take_time_of_day(&scan) && scan.at == scan.end;
    if (!take_date(&scan))
        return false;
    if (scan.at == scan.end)
        return true;
    bool separated = scan_take(&scan, "T") || scan_take(&scan, "t") || scan_take(&scan, " ");
    if (!separated || !take_time_of_day(&scan))
        return false;
    return scan.at == scan.end || (take_offset(&scan) && scan.at == scan.end);
}

static struct toml_text take_word(struct scan *scan)
{
    const char *start = scan->at;

    while (!scan_at_line_end(scan) && !strchr(" \t,;]}#", *scan->at) && !scan_lookalike(scan))
        scan->at++;
    return (struct toml_text){start, (size_t)(scan->at - start)};
}

static bool starts_like_a_date(struct toml_text word)
{
    return word.len >= 8 && scan_digit(word.bytes[0]) < 10 &&
           (word.bytes[2] == ':' || (word.bytes[4] == '-' && word.bytes[7] == '-'));
}

/* A space may stand between a date and its time. */
static struct toml_text take_value_word(struct scan *scan)
{
    struct toml_text word = take_word(scan);

    if (word.len == 10 && starts_like_a_date(word) && scan_peek(scan, 0) == ' ' &&
        scan_digit(scan_peek(scan, 1)) < 10) {
        scan->at++;
        word.len += 1 + take_word(scan).len;
    }
    return word;
}

/* Copies one digit or more, leaving out the underscores between them. */
static bool copy_digits(struct scan *word, unsigned base)
{
    do {
        if (scan_digit(scan_peek(word, 0)) >= base)
            return false;
        *word->out++ = *word->at++;
    } while (scan_take(word, "_") || scan_digit(scan_peek(word, 0)) < base);
    return true;
}

static bool copy_one_of(struct scan *word, const char *characters)
{
    if (word->at == word->end || !strchr(characters, *word->at))
        return false;
    *word->out++ = *word->at++;
    return true;
}

static bool copy_decimal(struct scan *word, enum toml_type *type)
{
    copy_one_of(word, "+-");
    if (scan_take(word, "inf") || scan_take(word, "nan")) {
        word->out = mempcpy(word->out, word->at - 3, 3);
        *type = TOML_FLOAT;
        return true;
    }
    if (!copy_one_of(word, "0") && !copy_digits(word, 10))
        return false;
    if (copy_one_of(word, ".")) {
        *type = TOML_FLOAT;
        if (!copy_digits(word, 10))
            return false;
    }
    if (!copy_one_of(word, "eE"))
        return true;
    *type = TOML_FLOAT;
    copy_one_of(word, "+-");
    return copy_digits(word, 10);
}

/* If the word is a number, leaves it at scan->out as strtoll or strtod wants it. */
static bool copy_number(const struct scan *scan, struct toml_text text, enum toml_type *type,
                        unsigned *base)
{
    struct scan word = {.at = text.bytes, .end = text.bytes + text.len, .out = scan->out};

    *type = TOML_INTEGER;
    *base = scan_take(&word, "0x")   ? 16
            : scan_take(&word, "0o") ? 8
            : scan_take(&word, "0b") ? 2
                                     : 10;
    bool copied = *base == 10 ? copy_decimal(&word, type) : copy_digits(&word, *base);
    *word.out = '\0';
    return copied && word.at == word.end;
}

static bool convert_integer(struct scan *scan, struct toml_text word, unsigned base, int64_t *out)
{
    errno = 0;
    *out = strtoll(scan->out, NULL, (int)base);
    return errno == 0 ||
           scan_fail(scan, "%.*s does not fit in 64 bits; use a smaller number", TOML_SHOW(word));
}

/* The caller's locale may have a decimal comma. */
static bool convert_float(struct scan *scan, double *out)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);

    if (!plain)
        return error_errno(scan->error, "cannot read %s", scan->path);
    *out = strtod_l(scan->out, NULL, plain);
    freelocale(plain);
    return true;
}

static bool is_in_any_case(struct toml_text word, const char *name)
{
    return word.len == strlen(name) && strncasecmp(word.bytes, name, word.len) == 0;
}

/* A key's name ends in its unit, so a number that carries another can be converted for the fix. */
static const struct {
    const char *key_ending, *unit;
    uint32_t factor;
} units[] = {
    {"_ms", "ms", 1},           {"_ms", "s", 1000},       {"_ms", "sec", 1000},
    {"_ms", "m", 60000},        {"_ms", "min", 60000},    {"_ms", "h", 3600000},
    {"_bytes", "b", 1},         {"_bytes", "k", 1 << 10}, {"_bytes", "kb", 1 << 10},
    {"_bytes", "kib", 1 << 10}, {"_bytes", "m", 1 << 20}, {"_bytes", "mb", 1 << 20},
    {"_bytes", "mib", 1 << 20}, {"_bytes", "g", 1 << 30}, {"_bytes", "gb", 1 << 30},
    {"_bytes", "gib", 1 << 30}, {"_mb", "m", 1},          {"_mb", "mb", 1},
    {"_mb", "mib", 1},          {"_mb", "g", 1 << 10},    {"_mb", "gb", 1 << 10},
    {"_mb", "gib", 1 << 10},    {"hz", "hz", 1},
};

static bool ends_in(struct toml_text text, const char *ending)
{
    size_t len = strlen(ending);

    return text.len >= len && memcmp(text.bytes + text.len - len, ending, len) == 0;
}

/* Whether a whole number and a unit come next; if so, the amount in the key's own unit. */
static bool has_unit(struct scan scan, uint64_t *amount)
{
    const char *start = scan.at;

    for (*amount = 0; scan_digit(scan_peek(&scan, 0)) < 10 && scan.at - start < 9; scan.at++)
        *amount = *amount * 10 + scan_digit(*scan.at);
    if (scan.at == start)
        return false;
    scan_blanks(&scan);
    struct toml_text unit = take_word(&scan);
    for (size_t i = 0; i < ARRAY_LEN(units); i++) {
        if (ends_in(scan.key, units[i].key_ending) && is_in_any_case(unit, units[i].unit)) {
            *amount *= units[i].factor;
            return true;
        }
    }
    return false;
}

static const char *boolean_meant(struct toml_text word)
{
    if (is_in_any_case(word, "true") || is_in_any_case(word, "yes") || is_in_any_case(word, "on"))
        return "true";
    if (is_in_any_case(word, "false") || is_in_any_case(word, "no") || is_in_any_case(word, "off"))
        return "false";
    return NULL;
}

static bool explain_word(const struct scan *scan, struct toml_text word)
{
    const char *boolean = boolean_meant(word);
    size_t sign = word.len > 1 && strchr("+-.", word.bytes[0]) ? 1 : 0;
    struct toml_text phrase = scan_until(scan, ",]}#");

    if (boolean)
        return scan_fail(scan, "%.*s is not a TOML value; write %s, in lower case", TOML_SHOW(word),
                         boolean);
    if (starts_like_a_date(word) && !memchr(word.bytes, 'x', word.len))
        return scan_fail(scan,
                         "%.*s is not a valid date or time; write it like 2026-12-25T09:30:00, or "
                         "put it in quotes",
                         TOML_SHOW(word));
    if (scan_digit(word.bytes[sign]) >= 10 || memchr(word.bytes, ':', word.len))
        return scan_fail(scan, "a string needs quotes; write \"%.*s\"", TOML_SHOW(phrase));
    if (word.len > sign + 1 && word.bytes[sign] == '0' && scan_digit(word.bytes[sign + 1]) < 10)
        return scan_fail(scan, "%.*s has a leading zero; remove it", TOML_SHOW(word));
    return scan_fail(scan,
                     "%.*s is not a number; write it like 1000, 0x1000 or 0.5, without a unit, or "
                     "put it in quotes if it is a string",
                     TOML_SHOW(word));
}

bool scan_scalar(struct scan *scan, struct toml_value *value)
{
    const struct scan start = *scan;
    struct toml_text word = take_value_word(scan);
    uint64_t amount;
    unsigned base;

    if (word.len == 0)
        return scan_unexpected(scan, "a value", "add one, such as 1, true or \"text\"");
    if (has_unit(start, &amount))
        return scan_fail(scan, "%.*s has a unit, which a number cannot; write %.*s = %" PRIu64,
                         TOML_SHOW(scan_until(&start, ",]}#")), TOML_SHOW(scan->key), amount);
    if (toml_text_is(word, "true") || toml_text_is(word, "false")) {
        value->type = TOML_BOOLEAN;
        value->boolean = word.bytes[0] == 't';
        return true;
    }
    if (is_date_time(word)) {
        value->type = TOML_DATE_TIME;
        return true;
    }
    if (!copy_number(scan, word, &value->type, &base))
        return scan_lookalike(scan) ? scan_fail(scan, "%s", scan_lookalike(scan))
                                    : explain_word(&start, word);
    return value->type == TOML_FLOAT ? convert_float(scan, &value->real)
                                     : convert_integer(scan, word, base, &value->integer);
}
