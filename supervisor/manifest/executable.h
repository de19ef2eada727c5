/* Finds a program's executable for this machine, and says why one could not run. */
#ifndef MANIFEST_EXECUTABLE_H
#define MANIFEST_EXECUTABLE_H

#include "base/error.h"

#include <limits.h>
#include <stdint.h>

/* Chooses the target: the subfolder of `folder` that holds `name`. */
bool executable_find(const char *folder, const char *name, char target[NAME_MAX + 1],
                     struct error *error);

/* Opens a regular file for reading, and nothing else. Returns the descriptor or -1. */
int executable_open(const char *path, struct error *error);

/* Judges a file by its mode and its headers, without running it. */
bool executable_check(const char *path, uint64_t *bytes, struct error *error);

#endif
