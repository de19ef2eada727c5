/* The structure of a TOML document: lines, keys, arrays and inline tables. */
#include "manifest/toml.h"

#include "manifest/toml_scan.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool is_bare(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '-';
}

static bool at_quote(const struct scan *scan)
{
    return scan_peek(scan, 0) == '"' || scan_peek(scan, 0) == '\'';
}

static bool parse_key(struct scan *scan, struct toml_text *key)
{
    char c = scan_peek(scan, 0);

    if (at_quote(scan) && scan_peek(scan, 1) == c && scan_peek(scan, 2) == c)
        return scan_fail(scan, "a key cannot be in triple quotes; write key = value");
    if (at_quote(scan))
        return scan_string(scan, key);
    if (c == ';' || c == '/')
        return scan_unexpected(scan, "a key", "a comment starts with #");
    if (c == '`')
        return scan_fail(scan, "backticks are Markdown, not TOML; remove them, and any ``` line");
    if (!is_bare(c))
        return scan_unexpected(scan, "a key", "write key = value");
    *key = (struct toml_text){scan->out, 0};
    for (; is_bare(scan_peek(scan, 0)); key->len++)
        *scan->out++ = *scan->at++;
    *scan->out++ = '\0';
    return true;
}

static bool parse_key_and_equals(struct scan *scan, struct toml_text *key)
{
    const struct scan start = *scan;

    if (!parse_key(scan, key))
        return false;
    scan_blanks(scan);
    if (scan_take(scan, "=")) {
        scan_blanks(scan);
        return true;
    }
    if (scan_take(scan, "."))
        return scan_fail(scan,
                         "%.*s is a dotted key, but a manifest is flat; use a plain key, or a list "
                         "such as env = [\"NAME=value\"]",
                         TOML_SHOW(scan_until(&start, "=#")));
    if (scan_take(scan, ":")) {
        scan_blanks(scan);
        return scan_fail(scan, "a key is followed by \"=\", not \":\"; write %.*s = %.*s",
                         TOML_SHOW(*key), TOML_SHOW(scan_until(scan, "#")));
    }
    return scan_unexpected(scan, "\"=\" after the key", "write key = value");
}

static int compare_keys(struct toml_text a, struct toml_text b)
{
    return a.len != b.len ? (a.len < b.len ? -1 : 1) : memcmp(a.bytes, b.bytes, a.len);
}

static int by_key_then_line(const void *left, const void *right)
{
    const struct toml_value *a = left, *b = right;
    int order = compare_keys(a->key, b->key);

    return order != 0 ? order : (a->line > b->line) - (a->line < b->line);
}

/* Sorts, since a file can hold ten thousand keys. */
static bool check_repeats(const struct scan *scan, const struct toml_value *table)
{
    if (table->count < 2)
        return true;
    struct toml_value *sorted = calloc(table->count, sizeof *sorted);
    size_t count = 0, repeat = 0;

    if (!sorted)
        return error_errno(scan->error, "cannot read %s", scan->path);
    for (const struct toml_value *value = table->first; value; value = value->next)
        sorted[count++] = *value;
    qsort(sorted, count, sizeof *sorted, by_key_then_line);
    for (size_t i = 1; i < count; i++)
        if (compare_keys(sorted[i - 1].key, sorted[i].key) == 0 &&
            (repeat == 0 || sorted[i].line < sorted[repeat].line))
            repeat = i;
    if (repeat > 0) {
        struct scan there = *scan;

        there.line = sorted[repeat].line;
        scan_fail(&there, "repeated key \"%.*s\", on line %u and line %u; remove one of them",
                  TOML_SHOW(sorted[repeat].key), sorted[repeat - 1].line, there.line);
    }
    free(sorted);
    return repeat == 0;
}

static void skip_empty_lines(struct scan *scan)
{
    do {
        scan_blanks(scan);
        scan_comment(scan);
    } while (scan_newline(scan));
}

/* Adds a value to an array or a table, whose last one so far is `last`. */
static struct toml_value *append(struct scan *scan, struct toml_value *parent,
                                 struct toml_value *last)
{
    struct toml_value *value = scan->unused++;

    *(last ? &last->next : &parent->first) = value;
    parent->count++;
    return value;
}

/* Whether `key =` comes next, which inside a list means that its bracket was forgotten. */
static bool at_assignment(struct scan scan)
{
    const char *start = scan.at;

    while (is_bare(scan_peek(&scan, 0)))
        scan.at++;
    const char *key_end = scan.at;
    scan_blanks(&scan);
    return key_end > start && scan_peek(&scan, 0) == '=';
}

static bool check_still_open(const struct scan *scan, const struct toml_value *array)
{
    struct scan opening = *scan;

    if (scan->at < scan->end && (scan->line == array->line || !at_assignment(*scan)))
        return true;
    opening.line = array->line;
    return scan_fail(&opening, "the list is never closed; end it with ]");
}

/* NOLINTBEGIN(misc-no-recursion): TOML_MAX_DEPTH bounds it */
static bool parse_value(struct scan *scan, struct toml_value *value, unsigned depth);

static bool parse_array(struct scan *scan, struct toml_value *array, unsigned depth)
{
    struct toml_value *item = NULL;

    array->type = TOML_ARRAY;
    for (bool separated = true;; separated = scan_take(scan, ",")) {
        skip_empty_lines(scan);
        if (scan_take(scan, "]"))
            return true;
        if (!check_still_open(scan, array))
            return false;
        if (!separated)
            return scan_unexpected(scan, "\",\" or \"]\"", "put a comma between a list's items");
        item = append(scan, array, item);
        if (!parse_value(scan, item, depth))
            return false;
        skip_empty_lines(scan);
    }
}

static bool parse_inline_table(struct scan *scan, struct toml_value *table, unsigned depth)
{
    struct toml_value *item = NULL;

    table->type = TOML_TABLE;
    scan_blanks(scan);
    if (scan_take(scan, "}"))
        return true;
    do {
        struct toml_text key = {0};

        scan_blanks(scan);
        if (scan_at_line_end(scan) || scan_peek(scan, 0) == '}')
            return scan_unexpected(scan, "a key", "keep { } on one line, with no last comma");
        if (!parse_key_and_equals(scan, &key))
            return false;
        item = append(scan, table, item);
        item->key = key;
        if (!parse_value(scan, item, depth))
            return false;
        scan_blanks(scan);
    } while (scan_take(scan, ","));
    if (!scan_take(scan, "}"))
        return scan_unexpected(scan, "\",\" or \"}\"", "keep { } on one line, with commas between");
    return check_repeats(scan, table);
}

static bool parse_value(struct scan *scan, struct toml_value *value, unsigned depth)
{
    bool ok;

    value->line = scan->line;
    value->source.bytes = scan->at;
    if (depth == TOML_MAX_DEPTH && (scan_peek(scan, 0) == '[' || scan_peek(scan, 0) == '{'))
        return scan_fail(scan, "lists and tables nest more than %d deep; flatten the value",
                         TOML_MAX_DEPTH);
    if (at_quote(scan)) {
        value->type = TOML_STRING;
        ok = scan_string(scan, &value->string);
    } else if (scan_take(scan, "[")) {
        ok = parse_array(scan, value, depth + 1);
    } else if (scan_take(scan, "{")) {
        ok = parse_inline_table(scan, value, depth + 1);
    } else {
        ok = scan_scalar(scan, value);
    }
    value->source.len = (size_t)(scan->at - value->source.bytes);
    return ok;
}
/* NOLINTEND(misc-no-recursion) */

static const char *fix_for_leftovers(const struct scan *scan, const struct toml_value *value)
{
    char c = scan_peek(scan, 0);
    bool number = value->type == TOML_INTEGER || value->type == TOML_FLOAT;

    if (number && (scan_digit(c) < 10 || (c == ',' && scan_digit(scan_peek(scan, 1)) < 10)))
        return "write a number like 4096, 4_096 or 0.5";
    if (c == ',' && scan_until(scan, "#").len > 1)
        return "put a list in [ ], and each key on its own line";
    if (at_assignment(*scan))
        return "put each key on its own line";
    return "remove it, or start a comment with #";
}

static bool finish_line(struct scan *scan, const struct toml_value *value)
{
    scan_blanks(scan);
    scan_comment(scan);
    return scan_at_line_end(scan) ||
           scan_unexpected(scan, "the line to end after the value", fix_for_leftovers(scan, value));
}

static bool parse_document(struct scan *scan, struct toml_value *root)
{
    struct toml_value *value = NULL;

    root->type = TOML_TABLE;
    for (skip_empty_lines(scan); scan->at < scan->end; skip_empty_lines(scan)) {
        if (scan_peek(scan, 0) == '[')
            return scan_fail(scan,
                             "%.*s is a table header, but a manifest is flat; remove this line and "
                             "keep the keys at the top level",
                             TOML_SHOW(scan_until(scan, "#")));
        if (!parse_key_and_equals(scan, &scan->key))
            return false;
        value = append(scan, root, value);
        value->key = scan->key;
        if (!parse_value(scan, value, 0) || !finish_line(scan, value))
            return false;
    }
    return check_repeats(scan, root);
}

/* Every value but the root follows one of three characters. */
static size_t most_values(const char *text, size_t len)
{
    size_t count = 1;

    for (size_t i = 0; i < len; i++)
        count += text[i] == '=' || text[i] == '[' || text[i] == ',';
    return count;
}

bool toml_parse(struct toml *toml, const char *text, size_t len, const char *path,
                struct error *error)
{
    const char *start = len > 0 ? text : "";
    struct scan scan = {.at = start, .end = start + len, .line = 1, .path = path, .error = error};

    *toml = (struct toml){0};
    if (!scan_check_encoding(&scan))
        return false;
    toml->root = calloc(most_values(start, len), sizeof *toml->root);
    toml->strings = malloc(len + 1); /* each NUL but the last replaces a quote or an "=" */
    if (!toml->root || !toml->strings) {
        toml_free(toml);
        errno = ENOMEM;
        return error_errno(error, "cannot read %s", path);
    }
    scan.unused = toml->root + 1;
    scan.out = toml->strings;
    if (parse_document(&scan, toml->root))
        return true;
    toml_free(toml);
    return false;
}

void toml_free(struct toml *toml)
{
    free(toml->root);
    free(toml->strings);
    *toml = (struct toml){0};
}

const struct toml_value *toml_find(const struct toml_value *table, const char *key)
{
    const struct toml_value *value = table->first;

    while (value && !toml_text_is(value->key, key))
        value = value->next;
    return value;
}
