/* Finds a program's executable for this machine, and says why one could not run. */
#ifndef MANIFEST_EXECUTABLE_H
#define MANIFEST_EXECUTABLE_H

#include "base/error.h"
#include "manifest/manifest.h"

#include <limits.h>
#include <stdint.h>

/* Chooses the target: the subfolder of `folder` that holds `name`. */
bool executable_find(const char *folder, const char *name, char target[NAME_MAX + 1],
                     struct error *error);

/* Opens a regular file for reading, and nothing else. Returns the descriptor or -1. */
int executable_open(const char *path, struct error *error);

/* Judges a file by its mode and its headers, without running it. */
bool executable_check(const char *path, uint64_t *bytes, struct error *error);

struct executable_linking {
    char loader[PATH_MAX]; /* empty for a script, or a static executable */
    bool has_auditor;      /* a library that the loader runs even to list the others */
};

/* Of a file that has passed executable_check. */
bool executable_read_linking(const char *path, struct executable_linking *linking,
                             struct error *error);

/*
 * The worker's "LD_LIBRARY_PATH=...": the folder in `path`, and then whatever it would have had
 * from its manifest or from us. The caller frees it. NULL if memory ran out.
 */
char *executable_library_path(const char *path, const struct manifest *manifest);

#endif
