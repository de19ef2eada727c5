/* The keys of a native manifest, each taken on its own. Rules that join several are elsewhere. */
#ifndef MANIFEST_KEYS_H
#define MANIFEST_KEYS_H

#include "manifest/value.h"

/* Checks one top-level value and stores it in the manifest. */
bool keys_read(struct reading *reading, const struct toml_value *value);

/* The line on which a manifest has a key, or 0 if it lacks the key. */
unsigned keys_line(const struct manifest *manifest, const char *key);

/* Makes that key the one in hand, so that a message names its line. Returns `reading`. */
struct reading *keys_blame(struct reading *reading, const char *key);

/* Whether a change of it takes effect with no new process. */
bool keys_is_live(struct toml_text name);

#endif
