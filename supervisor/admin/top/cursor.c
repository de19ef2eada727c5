#include "admin/top/cursor.h"

#include "base/text.h"

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <langinfo.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum {
    LONGEST_TEXT = 2048
};

/* Like curses' own state, these belong to the one terminal. */
static attr_t attributes[INKS] = {
    [INK_BAD] = A_BOLD, [INK_STRONG] = A_BOLD, [INK_SELECTED] = A_REVERSE};
static bool has_unicode;

void cursor_prepare(void)
{
    static const short colours[] = {[INK_GOOD] = COLOR_GREEN,
                                    [INK_WARNING] = COLOR_YELLOW,
                                    [INK_BAD] = COLOR_RED,
                                    [INK_LABEL] = COLOR_CYAN};
    const char *no_colour = getenv("NO_COLOR");

    has_unicode = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    if ((no_colour && no_colour[0]) || !has_colors() || start_color() == ERR)
        return;
    short paper = use_default_colors() == OK ? -1 : COLOR_BLACK;
    for (int ink = INK_GOOD; ink <= INK_LABEL; ink++)
        if (init_pair((short)ink, colours[ink], paper) == OK)
            attributes[ink] |= COLOR_PAIR(ink);
}

static void use(enum ink ink)
{
    attr_set(attributes[ink] & ~A_COLOR, (short)PAIR_NUMBER((int)attributes[ink]), NULL);
}

static void put(struct cursor *cursor, wchar_t character, int width)
{
    if (cursor->column + width <= COLS && cursor->column < COLS)
        mvaddnwstr(cursor->row, cursor->column, &character, 1);
    cursor->column += width;
}

static void put_escaped(struct cursor *cursor, const char *bytes, size_t len)
{
    char escape[5];

    for (size_t i = 0; i < len; i++) {
        snprintf(escape, sizeof escape, "\\x%02x", (unsigned char)bytes[i]);
        for (const char *c = escape; *c; c++)
            put(cursor, *c, 1);
    }
}

void cursor_write(struct cursor *cursor, enum ink ink, const char *text)
{
    char safe[LONGEST_TEXT];
    size_t len = text_escape(safe, sizeof safe, text, strlen(text));

    use(ink);
    for (size_t at = 0, n; at < len && cursor->column < COLS; at += n) {
        uint32_t code = 0;

        n = text_decode(safe + at, len - at, &code);
        wchar_t character = code == '\t' ? L' ' : (wchar_t)code;
        int width = code < 0x80 || has_unicode ? wcwidth(character) : -1;
        if (width < 0)
            put_escaped(cursor, safe + at, n);
        else
            put(cursor, character, width);
    }
}

void cursor_print(struct cursor *cursor, enum ink ink, const char *format, ...)
{
    char text[LONGEST_TEXT];

    TEXT_FORMAT_ARGUMENTS(text, format);
    cursor_write(cursor, ink, text);
}

void cursor_fill(struct cursor *cursor, enum ink ink)
{
    while (cursor->column < COLS)
        cursor_write(cursor, ink, " ");
}

void cursor_rule(struct cursor *cursor)
{
    while (cursor->column < COLS)
        cursor_write(cursor, INK_LABEL, has_unicode ? "\u2500" : "-");
}

void cursor_bar(struct cursor *cursor, enum ink ink, double share)
{
    static const wchar_t blocks[] = L"\u00b7\u2581\u2582\u2583\u2584\u2585\u2586\u2587";
    static const wchar_t ascii[] = L"._-=+*%#";
    int level = share <= 0 ? 0 : share >= 1 ? 7 : 1 + (int)(share * 7);

    use(level > 0 ? ink : INK_PLAIN);
    put(cursor, (has_unicode ? blocks : ascii)[level], 1);
}

/* The list of units ends in NULL. */
static const char *scale(char out[CURSOR_NUMBER_SIZE], double value, double step,
                         const char *const *units)
{
    const char *const *unit = units;

    for (; value >= 999.5 && unit[1]; unit++)
        value /= step;
    snprintf(out, CURSOR_NUMBER_SIZE, "%.*f%s", value < 9.95 && unit > units, value, *unit);
    return out;
}

const char *cursor_count(char out[CURSOR_NUMBER_SIZE], double count)
{
    return scale(out, count, 1000, (const char *const[]){"", "k", "M", "G", "T", "P", "E", NULL});
}

const char *cursor_bytes(char out[CURSOR_NUMBER_SIZE], uint64_t bytes)
{
    return scale(out, (double)bytes, 1024, (const char *const[]){"", "K", "M", "G", "T", NULL});
}

const char *cursor_duration(char out[CURSOR_NUMBER_SIZE], uint64_t ns)
{
    return scale(out, (double)ns, 1000, (const char *const[]){"ns", "us", "ms", "s", NULL});
}
