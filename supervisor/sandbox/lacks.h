/* What an executable needs in order to start, and its sandbox keeps from it. */
#ifndef SANDBOX_LACKS_H
#define SANDBOX_LACKS_H

#include <limits.h>
#include <stdbool.h>

#define LACKS_ADVICE "its sandbox hides %s; add that to read_paths"

/*
 * Call it inside the sandbox. It tries the executable, its interpreter, and the folders that it or
 * `envp` names for libraries. If one is refused, `folder` is what should be granted.
 */
bool lacks_find(const char *executable, char *const *envp, char folder[PATH_MAX]);

/* Likewise, whether this one file or folder is refused. */
bool lacks_file(const char *path);

#endif
