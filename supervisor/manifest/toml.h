/*
 * A reader for TOML 1.0 without [table] headers and dotted keys.
 *
 * A document owns its values and strings, and points into the text that it was given.
 */
#ifndef MANIFEST_TOML_H
#define MANIFEST_TOML_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

enum {
    TOML_MAX_DEPTH = 32 /* lists and inline tables inside one another */
};

enum toml_type {
    TOML_STRING,
    TOML_INTEGER,
    TOML_FLOAT,
    TOML_BOOLEAN,
    TOML_DATE_TIME, /* a date, a time or both: checked, and left as `source` */
    TOML_ARRAY,
    TOML_TABLE,
};

struct toml_text {
    const char *bytes;
    size_t len;
};

struct toml_value {
    enum toml_type type;
    unsigned line;           /* where it starts */
    struct toml_text key;    /* in a table. Like `string`, it ends in NUL and may hold others */
    struct toml_text source; /* as it was written */
    struct toml_value *next; /* in the same array or table */
    union {
        struct toml_text string;
        int64_t integer;
        double real;
        bool boolean;
        struct {
            struct toml_value *first;
            size_t count;
        };
    };
};

struct toml {
    struct toml_value *root; /* a table, and the start of the block that holds every value */
    char *strings;
};

/* `path` is for messages. On failure there is nothing to free; errno is ENOMEM or EINVAL. */
bool toml_parse(struct toml *toml, const char *text, size_t len, const char *path,
                struct error *error);

void toml_free(struct toml *toml);

/* The table's value for a key, or NULL. */
const struct toml_value *toml_find(const struct toml_value *table, const char *key);

bool toml_text_is(struct toml_text text, const char *string);

/* The arguments of "%.*s" for as much of a text's first line as suits a message. */
#define TOML_SHOW(text) toml_shown_length(text), (text).bytes
int toml_shown_length(struct toml_text text);

/* Sets "path:line: message", or "path: message" for line 0, and errno EINVAL. Returns false. */
bool toml_fail(struct error *error, const char *path, unsigned line, const char *message);

#endif
