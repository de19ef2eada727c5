/* Finds a command's executable, as a shell would, and says why it could not start. */
#ifndef COMMAND_LOCATE_H
#define COMMAND_LOCATE_H

#include "base/error.h"

#include <limits.h>

/*
 * Call it where the command would run: in its folder, environment and sandbox. `remedy` is how the
 * user grants a path, such as "--read". After a failure errno is ENOENT if there is no such
 * command.
 */
bool command_locate(const char *name, const char *remedy, char path[PATH_MAX], struct error *error);

#endif
