/*
 * Whether a worker would find its shared libraries.
 *
 * The dynamic loader is asked to list them, with the search path that a supervisor would give it.
 * That maps the files and runs none of them. An executable that names another loader than ours is
 * not examined, since that loader would be the program's own code.
 */
#ifndef ADMIN_LIBRARIES_H
#define ADMIN_LIBRARIES_H

#include "manifest/folder.h"

/* For a FOLDER_OK folder. The error names what is missing. */
bool libraries_check(const struct folder *folder, struct error *error);

#endif
