#include "manifest/toml_scan.h"

#include "base/array.h"
#include "base/text.h"

#include <errno.h>
#include <string.h>

enum {
    SHOWN_TEXT = 60, /* with these two cut short, a message always has room for its fix */
    SHOWN_PATH = 512
};

bool toml_text_is(struct toml_text text, const char *string)
{
    return text.len == strlen(string) && memcmp(text.bytes, string, text.len) == 0;
}

int toml_shown_length(struct toml_text text)
{
    size_t len = 0;

    while (len < text.len && len < SHOWN_TEXT && !strchr("\r\n", text.bytes[len]))
        len++;
    return (int)text_whole_characters(text.bytes, len);
}

bool toml_fail(struct error *error, const char *path, unsigned line, const char *message)
{
    char place[16] = "";
    size_t cut = strlen(path) > SHOWN_PATH ? strlen(path) - SHOWN_PATH : 0;

    if (line > 0)
        snprintf(place, sizeof place, ":%u", line);
    error_set(error, "%s%s%s: %s", cut > 0 ? "..." : "", path + cut, place, message);
    errno = EINVAL;
    return false;
}

unsigned scan_digit(char c)
{
    if (c >= '0' && c <= '9')
        return (unsigned)(c - '0');
    if (c >= 'a' && c <= 'f')
        return (unsigned)(c - 'a' + 10);
    return c >= 'A' && c <= 'F' ? (unsigned)(c - 'A' + 10) : 16;
}

bool scan_take(struct scan *scan, const char *text)
{
    size_t len = strlen(text);

    if (len > (size_t)(scan->end - scan->at) || memcmp(scan->at, text, len) != 0)
        return false;
    scan->at += len;
    return true;
}

bool scan_newline(struct scan *scan)
{
    if (!scan_take(scan, "\n") && !scan_take(scan, "\r\n"))
        return false;
    scan->line++;
    return true;
}

void scan_blanks(struct scan *scan)
{
    while (scan_peek(scan, 0) == ' ' || scan_peek(scan, 0) == '\t')
        scan->at++;
}

void scan_comment(struct scan *scan)
{
    if (scan_peek(scan, 0) != '#')
        return;
    while (!scan_at_line_end(scan))
        scan->at++;
}

bool scan_at_line_end(const struct scan *scan)
{
    return scan->at == scan->end || *scan->at == '\n' || *scan->at == '\r';
}

struct toml_text scan_until(const struct scan *scan, const char *stops)
{
    struct scan ahead = *scan;

    while (!scan_at_line_end(&ahead) && !strchr(stops, *ahead.at))
        ahead.at++;
    while (ahead.at > scan->at && (ahead.at[-1] == ' ' || ahead.at[-1] == '\t'))
        ahead.at--;
    return (struct toml_text){scan->at, (size_t)(ahead.at - scan->at)};
}

/* Without a byte order mark, wide text gives itself away by the NUL beside each ASCII character. */
static const char *wide_encoding(const struct scan *scan)
{
    struct scan ahead = *scan;
    size_t len = (size_t)(scan->end - scan->at);
    unsigned zeros = 0;

    for (size_t i = 0; i < 4 && i < len; i++)
        zeros |= (scan->at[i] == '\0' ? 1U : 0U) << i;
    if (scan_take(&ahead, "\xff\xfe"))
        return zeros == 0xc ? "UTF-32" : "UTF-16";
    if (scan_take(&ahead, "\xfe\xff") || zeros == 0x5 || zeros == 0xa)
        return "UTF-16";
    if (zeros == 0x7 || zeros == 0xe || (zeros == 0x3 && scan_peek(scan, 2) == '\xfe'))
        return "UTF-32";
    return NULL;
}

static bool check_character(struct scan *scan)
{
    uint32_t c = 0;
    size_t len = text_decode(scan->at, (size_t)(scan->end - scan->at), &c);

    if (len == 0)
        return scan_fail(scan, "byte 0x%02x is not valid UTF-8; save the file as UTF-8",
                         (uint8_t)*scan->at);
    if (c == '\r')
        return scan_fail(scan, "a carriage return without a line feed; save the file with LF or "
                               "CRLF line ends");
    if (c == 0)
        return scan_fail(scan, "a NUL byte, which text cannot hold; remove it, and save the file "
                               "as UTF-8");
    if ((c < 0x20 && c != '\t') || c == 0x7f)
        return scan_fail(scan,
                         "control character U+%04X is not allowed; remove it, or write \\u%04X "
                         "inside double quotes",
                         c, c);
    scan->at += len;
    return true;
}

bool scan_check_encoding(struct scan *scan)
{
    const char *wide = wide_encoding(scan);

    if (wide)
        return scan_fail(scan, "the file is %s; save it as UTF-8", wide);
    scan_take(scan, "\xef\xbb\xbf");
    for (struct scan ahead = *scan; ahead.at < ahead.end;)
        if (!scan_newline(&ahead) && !check_character(&ahead))
            return false;
    return true;
}

/* What word processors, web pages and input methods put in place of ASCII. */
static const char curly[] = "curly quotes are not TOML; use straight quotes (\")";
static const char no_break[] = "a no-break space is not TOML; replace it with a plain space";
static const char wide_space[] = "a typographic space is not TOML; replace it with a plain space";
static const char invisible[] = "an invisible character is not TOML; remove it or retype the line";
static const char dash[] = "a typographic dash is not TOML; replace it with a hyphen (-)";
static const char full_width[] = "a full-width character is not TOML; retype it in ASCII";

static const struct {
    uint32_t first, last;
    const char *message;
} lookalikes[] = {
    {0x00a0, 0x00a0, no_break},  {0x00ab, 0x00ab, curly},      {0x00ad, 0x00ad, invisible},
    {0x00bb, 0x00bb, curly},     {0x2000, 0x200a, wide_space}, {0x200b, 0x200f, invisible},
    {0x2010, 0x2015, dash},      {0x2018, 0x201f, curly},      {0x202f, 0x202f, no_break},
    {0x2060, 0x2060, invisible}, {0x2212, 0x2212, dash},       {0x3000, 0x3000, wide_space},
    {0xfeff, 0xfeff, invisible}, {0xff01, 0xff5e, full_width},
};

const char *scan_lookalike(const struct scan *scan)
{
    uint32_t c = 0;

    if (text_decode(scan->at, (size_t)(scan->end - scan->at), &c) < 2)
        return NULL;
    for (size_t i = 0; i < ARRAY_LEN(lookalikes); i++)
        if (c >= lookalikes[i].first && c <= lookalikes[i].last)
            return lookalikes[i].message;
    return NULL;
}

bool scan_fail(const struct scan *scan, const char *format, ...)
{
    char message[sizeof scan->error->text];

    TEXT_FORMAT_ARGUMENTS(message, format);
    return toml_fail(scan->error, scan->path, scan->line, message);
}

bool scan_unexpected(const struct scan *scan, const char *wanted, const char *fix)
{
    const char *lookalike = scan_lookalike(scan);
    struct toml_text found = scan_until(scan, "");

    if (lookalike)
        return scan_fail(scan, "%s", lookalike);
    if (found.len == 0)
        return scan_fail(scan, "expected %s before the end of the line; %s", wanted, fix);
    return scan_fail(scan, "expected %s, not `%.*s`; %s", wanted, TOML_SHOW(found), fix);
}
