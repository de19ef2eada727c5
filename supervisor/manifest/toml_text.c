/* Comparing a document's text, and quoting it in messages. */
#include "base/text.h"
#include "manifest/toml.h"

#include <errno.h>
#include <stdio.h>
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
