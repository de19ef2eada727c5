#include "manifest/value.h"

#include "base/text.h"
#include "manifest/spelling.h"
#include "manifest/toml_scan.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

bool value_fail(const struct reading *reading, const char *format, ...)
{
    char message[sizeof reading->error->text];

    TEXT_FORMAT_ARGUMENTS(message, format);
    return toml_fail(reading->error, reading->path, reading->line, message);
}

bool value_no_memory(const struct reading *reading)
{
    errno = ENOMEM;
    return error_errno(reading->error, "cannot read %s", reading->path);
}

static bool remove_quotes(const struct reading *reading, const struct toml_value *value,
                          const char *wanted)
{
    return value_fail(reading, "%s must be %s, not a string; remove the quotes: %s = %.*s",
                      reading->key, wanted, reading->key, TOML_SHOW(value->string));
}

bool value_u32(const struct reading *reading, const struct toml_value *value, uint32_t min,
               uint32_t max, uint32_t *number)
{
    uint32_t quoted;

    if (value->type == TOML_STRING && value_numbers(value->string.bytes, "", &quoted))
        return remove_quotes(reading, value, "a number");
    if (value->type != TOML_INTEGER)
        return value_fail(reading,
                          "%s must be a whole number, not %.*s; write one from %u to %u, without "
                          "quotes or a unit",
                          reading->key, TOML_SHOW(value->source), min, max);
    if (value->integer < min || value->integer > max)
        return value_fail(reading, "%s = %.*s is out of range; use %u to %u", reading->key,
                          TOML_SHOW(value->source), min, max);
    *number = (uint32_t)value->integer;
    return true;
}

bool value_bool(const struct reading *reading, const struct toml_value *value, bool *flag)
{
    if (value->type == TOML_STRING &&
        (toml_text_is(value->string, "true") || toml_text_is(value->string, "false")))
        return remove_quotes(reading, value, "true or false");
    if (value->type != TOML_BOOLEAN)
        return value_fail(reading, "%s cannot be %.*s; write true or false", reading->key,
                          TOML_SHOW(value->source));
    *flag = value->boolean;
    return true;
}

bool value_string(const struct reading *reading, const struct toml_value *value)
{
    if (value->type == TOML_ARRAY || value->type == TOML_TABLE)
        return value_fail(reading, "%s needs a string where it has %.*s; remove the brackets",
                          reading->key, TOML_SHOW(value->source));
    if (value->type != TOML_STRING)
        return value_fail(reading, "%s needs a string where it has %.*s; put the text in quotes",
                          reading->key, TOML_SHOW(value->source));
    if (strlen(value->string.bytes) != value->string.len)
        return value_fail(reading, "%s holds a NUL character, which would cut it short; remove it",
                          reading->key);
    return true;
}

bool value_choose(const struct reading *reading, const char *what, const char *word,
                  const char *const *choices, size_t count, uint32_t *index)
{
    struct spelling spelling = {.typed = word};
    char all[128] = "";

    for (size_t i = 0; i < count; i++) {
        const char *joint = i == 0 ? "" : i + 1 < count ? ", " : " or ";
        size_t used = strlen(all);

        if (strcmp(word, choices[i]) == 0) {
            *index = (uint32_t)i;
            return true;
        }
        spelling_offer(&spelling, choices[i]);
        snprintf(all + used, sizeof all - used, "%s\"%s\"", joint, choices[i]);
    }
    if (spelling.best)
        return value_fail(reading, "unknown %s \"%.60s\"; did you mean \"%s\"?", what, word,
                          spelling.best);
    return value_fail(reading, "unknown %s \"%.60s\"; use %s", what, word, all);
}

bool value_each(struct reading *reading, const struct toml_value *list, size_t max,
                bool (*take)(struct reading *reading, const char *item, size_t index))
{
    size_t index = 0;

    if (list->type == TOML_STRING)
        return value_fail(reading, "%s must be a list; write %s = [%.*s]", reading->key,
                          reading->key, TOML_SHOW(list->source));
    if (list->type != TOML_ARRAY)
        return value_fail(reading, "%s must be a list of strings, not %.*s; write %s = [\"...\"]",
                          reading->key, TOML_SHOW(list->source), reading->key);
    if (list->count > max)
        return value_fail(reading, "%s has %zu items; keep at most %zu", reading->key, list->count,
                          max);
    for (const struct toml_value *item = list->first; item; item = item->next) {
        reading->line = item->line;
        if (!value_string(reading, item) || !take(reading, item->string.bytes, index++))
            return false;
    }
    reading->line = list->line;
    return true;
}

/* Returns what follows the number and any blanks, or NULL. */
static const char *take_number(const char *text, uint32_t *number)
{
    unsigned base = 10;
    uint64_t sum = 0;

    text += strspn(text, " \t");
    if (text[0] == '0' && (text[1] == 'x' || text[1] == 'X')) {
        base = 16;
        text += 2;
    }
    if (scan_digit(*text) >= base)
        return NULL;
    for (; *text == '_' || scan_digit(*text) < base; text++) {
        if (*text != '_')
            sum = sum * base + scan_digit(*text);
        if (sum > UINT32_MAX)
            return NULL;
    }
    *number = (uint32_t)sum;
    return text + strspn(text, " \t");
}

bool value_numbers(const char *text, const char *separators, uint32_t *numbers)
{
    for (size_t i = 0;; i++) {
        text = take_number(text, &numbers[i]);
        if (!text || *text != separators[i])
            return false;
        if (*text++ == '\0')
            return true;
    }
}

bool value_is_name(const char *name, size_t len, size_t max, char mark)
{
    for (size_t i = 0; i < len; i++)
        if ((name[i] < 'a' || name[i] > 'z') && scan_digit(name[i]) >= 10 && name[i] != mark)
            return false;
    return len >= 1 && len <= max;
}

bool value_append(const struct reading *reading, struct manifest_list *list, const char *item)
{
    /* The array doubles, so it is full exactly when the count is 0 or a power of two. */
    if ((list->count & (list->count - 1)) == 0) {
        char **items = reallocarray(list->items, list->count ? 2 * list->count : 1, sizeof *items);

        if (!items)
            return value_no_memory(reading);
        list->items = items;
    }
    list->items[list->count] = strdup(item);
    if (!list->items[list->count])
        return value_no_memory(reading);
    list->count++;
    return true;
}
