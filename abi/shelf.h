/*
 * The shelf: how workers get the bell file and the page files, some of which are made as they run.
 *
 * It is a pair of sockets that holds one message, with every file's descriptor. A node
 * only peeks, which copies the descriptors and leaves the message for the next. So the host sends
 * nothing to any one process, and a node that is slow or dead holds nobody up.
 *
 * A worker can send nothing through its end. But it can empty it, shut it down or set options on
 * it, all of which outlast the worker. So the host checks the shelf, and may make another.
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

/* The host's end. Workers get the second of `ends`. False with errno. */
bool mesh_shelf_open(int ends[2]);

/* A node that still has it then gets an error, and no stock that is out of date. */
void mesh_shelf_close(int ends[2]);

/*
 * A name always means the same file. After a
 * failure, with errno, nodes find either the old stock or the new.
 */
bool mesh_shelf_put(const int ends[2], const struct shelf_stock *stock);

/* Whether a node would find this stock. */
bool mesh_shelf_shows(const int ends[2], const struct shelf_stock *stock);

/* A node's end. Returns a new descriptor, or -1 with errno: ENOENT if there is no such file. */
int mesh_shelf_get(int shelf, uint32_t name);

#endif
