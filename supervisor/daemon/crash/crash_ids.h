/*
 * Keeps crash ids from being used twice, however the supervisor ends. Everything here blocks.
 *
 * The loop cannot wait for the disk before it gives out an id, so ids are reserved well ahead. The
 * highest is the name of an empty file, since a rename is atomic, and works on a full disk.
 */
#ifndef CRASH_CRASH_IDS_H
#define CRASH_CRASH_IDS_H

#include "base/error.h"

#include <stdint.h>

enum {
    CRASH_IDS_AHEAD = 10000
};

struct crash_ids {
    const char *folder;
    uint64_t reserved;
};

/* Returns the highest id that may have been used. It keeps the string. */
uint64_t crash_ids_open(struct crash_ids *ids, const char *folder);

/* Records that no id above `highest` is used. */
bool crash_ids_reserve(struct crash_ids *ids, uint64_t highest, struct error *error);

/* The id in a name of the form ID`suffix`, or 0. */
uint64_t crash_ids_parse(const char *name, const char *suffix);

#endif
