/*
 * One node's mappings of page files and of their areas. They are its own, so that it can drop one
 * without asking any other thread.
 */
#ifndef WORKER_MAPS_H
#define WORKER_MAPS_H

#include "abi/areas.h"
#include "abi/pages.h"

/* What the whole process has from the host. */
struct host_files {
    struct task_file *tasks;
    struct bell_file *bells;
    struct page_file *admins;
    int admins_fd;
    struct task_limits limits;
};

struct maps {
    struct page_finder finder;
    const struct host_files *files;
    uint32_t pinned; /* the serial of the call in hand, or 0 */

    /* One guest's at a time, since a process may have hundreds of nodes. */
    uint32_t open_serial;
    int open_fd;

    uint32_t area_count, most_areas;
    struct mapped_area {
        uint8_t *base;
        uint32_t serial;
    } areas[TASK_FILE_PAGES];

    struct mapped_area ring; /* only the latest, since a stream is seldom short */
    uint32_t ring_index;
};

/* Start from zero. `nodes` is how many the process has. */
void mesh_maps_open(struct maps *maps, const struct host_files *files, uint32_t node,
                    uint32_t nodes);
void mesh_maps_close(struct maps *maps);

/* Each lasts until it is next called, and the first until any is. They fail with -1 and NULL. */
int mesh_maps_fd(struct maps *maps, uint32_t serial);
uint8_t *mesh_maps_area(struct maps *maps, const struct page_claim *claim);
uint8_t *mesh_maps_ring(struct maps *maps, const struct page_claim *claim);

#endif
