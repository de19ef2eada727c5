/* Takes TOML values as the types that manifest keys have, or says why not and what to write. */
#ifndef MANIFEST_VALUE_H
#define MANIFEST_VALUE_H

#include "manifest/manifest.h"
#include "manifest/toml.h"

/* A manifest that is being filled in. */
struct reading {
    struct manifest *manifest;
    const char *path;
    struct error *error;
    const char *key; /* the one in hand, and its line or that of its item */
    unsigned line;
};

/* Both return false. */
bool value_fail(const struct reading *reading, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
bool value_no_memory(const struct reading *reading);

bool value_u32(const struct reading *reading, const struct toml_value *value, uint32_t min,
               uint32_t max, uint32_t *number);

bool value_bool(const struct reading *reading, const struct toml_value *value, bool *flag);

/* Checks that it is a string without a NUL, so that value->string.bytes is all of it. */
bool value_string(const struct reading *reading, const struct toml_value *value);

/* The index of `word` among `count` choices. `what` names the word in a message. */
bool value_choose(const struct reading *reading, const char *what, const char *word,
                  const char *const *choices, size_t count, uint32_t *index);

/* Checks that it is a list of at most `max` strings, and passes each to `take`. */
bool value_each(struct reading *reading, const struct toml_value *list, size_t max,
                bool (*take)(struct reading *reading, const char *item, size_t index));

/*
 * Reads numbers, decimal or hexadecimal, that stand in a string with `separators` between them in
 * that order: one number more than separators. False if the string is anything else.
 */
bool value_numbers(const char *text, const char *separators, uint32_t *numbers);

/* Whether it is 1 to `max` lower-case letters, digits and `mark`s. */
bool value_is_name(const char *name, size_t len, size_t max, char mark);

/* Adds a copy of `item`. */
bool value_append(const struct reading *reading, struct manifest_list *list, const char *item);

#endif
