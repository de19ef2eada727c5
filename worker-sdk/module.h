/* Which loaded file an address is in. It takes no lock and opens nothing, as a crash requires. */
#ifndef WORKER_MODULE_H
#define WORKER_MODULE_H

#include <link.h>
#include <stdbool.h>

struct module {
    const struct link_map *map; /* its l_addr is what loading added to the file's addresses */
    const void *start;
};

bool mesh_sdk_find_module(uintptr_t address, struct module *module);

/* As it was given to exec or to the loader, so perhaps relative. */
const char *mesh_sdk_module_path(const struct module *module);

/* Returns the length, or 0 if it has none. */
size_t mesh_sdk_module_build_id(const struct module *module, const uint8_t **id);

#endif
