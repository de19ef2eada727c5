/*
 * The shelf: how workers get the bell file and the page files, some of which are made as they run.
 *
 * It is a pair of datagram sockets that holds one message, with every file's descriptor. A node
 * only peeks, which copies the descriptors and leaves the message for the next. So the host sends
 * nothing to any one process, and a node that is slow or dead holds nobody up.
 */
#ifndef ABI_SHELF_H
#define ABI_SHELF_H

#include "abi/task_file.h"

/* What a node may ask for, beside a page file's serial. */
enum {
    SHELF_BELL_FILE = 0
};

struct shelf_stock {
    uint32_t count;
    uint32_t names[PAGE_FILES + 1];
    int fds[PAGE_FILES + 1];
};

/*
 * The host's end. Workers get the second of `ends`. A name always means the same file. After a
 * failure, with errno, nodes find either the old stock or the new.
 */
bool mesh_shelf_put(const int ends[2], const struct shelf_stock *stock);
bool mesh_shelf_is_empty(const int ends[2]);

/* A node's end. Returns a new descriptor, or -1 with errno: ENOENT if there is no such file. */
int mesh_shelf_get(int shelf, uint32_t name);

#endif
