/* TOML's four kinds of string. None is longer decoded, with its NUL, than it was in its quotes. */
#include "manifest/toml_scan.h"

#include <string.h>

static void put_utf8(struct scan *scan, uint32_t c)
{
    static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    unsigned more = c < 0x80 ? 0 : c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;

    *scan->out++ = (char)(leads[more] | c >> 6 * more);
    while (more-- > 0)
        *scan->out++ = (char)(0x80 | (c >> 6 * more & 0x3f));
}

static bool unicode_escape(struct scan *scan, char letter, unsigned digits)
{
    uint32_t c = 0;

    for (unsigned i = 0; i < digits; i++) {
        unsigned digit = scan_digit(scan_peek(scan, 0));

        if (digit >= 16)
            return scan_fail(scan, "\\%c needs %u hexadecimal digits; for a backslash write \\\\",
                             letter, digits);
        c = c << 4 | digit;
        scan->at++;
    }
    if (c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff))
        return scan_fail(scan, "U+%04X is not a Unicode character; write the character itself", c);
    put_utf8(scan, c);
    return true;
}

/* After a backslash that ends a line, white space is dropped up to the next text. */
static bool joins_lines(struct scan *scan)
{
    struct scan ahead = *scan;

    scan_blanks(&ahead);
    if (!scan_newline(&ahead))
        return false;
    do
        scan_blanks(&ahead);
    while (scan_newline(&ahead));
    *scan = ahead;
    return true;
}

static bool escape(struct scan *scan, bool multiline)
{
    static const char letters[] = "btnfr\"\\", meanings[] = "\b\t\n\f\r\"\\";
    char letter = scan_peek(scan, 0);
    const char *known = letter ? strchr(letters, letter) : NULL;

    if (multiline && joins_lines(scan))
        return true;
    if (scan_take(scan, "u") || scan_take(scan, "U"))
        return unicode_escape(scan, letter, letter == 'u' ? 4 : 8);
    if (!known)
        return scan_fail(scan,
                         "unknown escape \\%.*s; for a backslash write \\\\, or put the string in "
                         "single quotes",
                         letter > ' ' && letter < 0x7f ? 1 : 0, scan->at);
    *scan->out++ = meanings[known - letters];
    scan->at++;
    return true;
}

/* Up to two quotes may stand just inside the three that close a string. */
static bool closes(struct scan *scan, const char *quotes)
{
    if (!scan_take(scan, quotes))
        return false;
    for (int extra = 0; quotes[1] && extra < 2 && scan_peek(scan, 0) == quotes[0]; extra++)
        *scan->out++ = *scan->at++;
    return true;
}

static bool never_closed(struct scan start, const char *quotes)
{
    for (struct scan ahead = start; !scan_at_line_end(&ahead); ahead.at++)
        if (scan_take(&ahead, "\xe2\x80\x9d") || scan_take(&ahead, "\xe2\x80\x9c") ||
            scan_take(&ahead, "\xe2\x80\x99"))
            return scan_fail(&start, "curly quotes do not end a string; use a straight %s", quotes);
    return scan_fail(&start, "the string is never closed; end it with %s%s", quotes,
                     quotes[1] ? "" : " on the same line");
}

bool scan_string(struct scan *scan, struct toml_text *string)
{
    const struct scan start = *scan;
    bool basic = *scan->at == '"';
    const char *quotes = basic ? "\"\"\"" : "'''";
    bool multiline = scan_take(scan, quotes);

    if (multiline) {
        scan_newline(scan);
    } else {
        quotes += 2;
        scan->at++;
    }
    while (!closes(scan, quotes)) {
        if (multiline && scan_newline(scan))
            *scan->out++ = '\n';
        else if (scan_at_line_end(scan))
            return never_closed(start, quotes);
        else if (!basic || !scan_take(scan, "\\"))
            *scan->out++ = *scan->at++;
        else if (!escape(scan, multiline))
            return false;
    }
    *string = (struct toml_text){start.out, (size_t)(scan->out - start.out)};
    *scan->out++ = '\0';
    return true;
}
