/* `map -- COMMAND`: a manifest made from the command line, under a private supervisor. */
#ifndef ADMIN_MAP_COMMAND_H
#define ADMIN_MAP_COMMAND_H

#include "admin/admin.h"

#include <mesh/abi/base.h>

/*
 * First makes sure that the command could start, so that a batch never begins in vain. `name` is
 * then what to call the program. NULL after a failure, with errno ENOENT if there is no such
 * command.
 */
struct private_supervisor *map_command_supervise(const struct invocation *in,
                                                 char name[MESH_NAME_BYTES], struct error *error);

#endif
