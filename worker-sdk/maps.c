#include "worker-sdk/maps.h"

#include "abi/shelf.h"

#include <errno.h>
#include <mesh/worker.h>
#include <string.h>
#include <sys/mman.h>

enum {
    MOST_AREAS = 8192 /* of a process, which the kernel allows 65,530 mappings in all */
};

static void close_fd(struct maps *maps)
{
    if (maps->open_serial != 0)
        close(maps->open_fd);
    maps->open_serial = 0;
}

int mesh_maps_fd(struct maps *maps, uint32_t serial)
{
    if (serial == ADMINS_SERIAL)
        return maps->files->admins_fd;
    if (serial != maps->open_serial) {
        close_fd(maps);
        maps->open_fd = mesh_shelf_get(TASK_FILE_SHELF_FD, serial);
        maps->open_serial = maps->open_fd >= 0 ? serial : 0;
    }
    return maps->open_fd;
}

static void forget_file(struct known_file *known)
{
    if (known->file)
        munmap(known->file, sizeof *known->file);
    *known = (struct known_file){0};
}

static void learn(struct page_finder *finder, uint32_t serial)
{
    struct maps *maps = (struct maps *)finder;
    struct known_file *known = &finder->known[serial % PAGE_FILES];

    if (known->serial == ADMINS_SERIAL || (maps->pinned != 0 && known->serial == maps->pinned))
        return;
    int fd = mesh_maps_fd(maps, serial);
    if (fd < 0 && errno == ENOENT)
        return;
    struct page_file *file = fd < 0 ? NULL : mesh_area_map(fd, 0, sizeof *file);
    /* That user's calls would wait for ever. A fresh process has room for them. */
    if (!file)
        mesh_worker_panic("cannot map a caller's task pages: %s", strerror(errno));
    forget_file(known);
    *known = (struct known_file){serial, file};
}

static void forget_area(struct maps *maps, struct mapped_area *area)
{
    if (area->base) {
        mesh_area_unmap_guarded(area->base, area_bytes(mesh_page_area(&maps->files->limits, 0)));
        maps->area_count--;
    }
    *area = (struct mapped_area){0};
}

static void forget_areas(struct maps *maps)
{
    for (struct mapped_area *area = maps->areas; maps->area_count > 0; area++)
        forget_area(maps, area);
}

uint8_t *mesh_maps_area(struct maps *maps, const struct page_claim *claim)
{
    struct mapped_area *mapped = &maps->areas[claim->index];

    if (mapped->serial == claim->serial)
        return mapped->base;

    struct page_area area = mesh_page_area(&maps->files->limits, claim->index);
    int fd = mesh_maps_fd(maps, claim->serial);
    if (fd < 0)
        return NULL;
    forget_area(maps, mapped);
    uint8_t *base = maps->area_count < maps->most_areas
                        ? mesh_area_map_guarded(fd, area.off, area_bytes(area))
                        : NULL;
    if (!base) {
        forget_areas(maps);
        base = mesh_area_map_guarded(fd, area.off, area_bytes(area));
    }
    if (base) {
        *mapped = (struct mapped_area){base, claim->serial};
        maps->area_count++;
    }
    return base;
}

static void forget_ring(struct maps *maps)
{
    if (maps->ring.base)
        munmap(maps->ring.base, STREAM_RING_BYTES);
    maps->ring = (struct mapped_area){0};
}

uint8_t *mesh_maps_ring(struct maps *maps, const struct page_claim *claim)
{
    if (maps->ring.serial == claim->serial && maps->ring_index == claim->index)
        return maps->ring.base;

    uint64_t off = page_ring_off(&maps->files->limits, claim->index);
    int fd = mesh_maps_fd(maps, claim->serial);
    forget_ring(maps);
    if (fd >= 0 && (maps->ring.base = mesh_area_map(fd, off, STREAM_RING_BYTES))) {
        maps->ring.serial = claim->serial;
        maps->ring_index = claim->index;
    }
    return maps->ring.base;
}

void mesh_maps_open(struct maps *maps, const struct host_files *files, uint32_t node,
                    uint32_t nodes)
{
    maps->files = files;
    maps->most_areas = MOST_AREAS / nodes;
    maps->finder = (struct page_finder){.file = files->tasks,
                                        .bells = files->bells,
                                        .node = node,
                                        .learn = learn,
                                        .known = {{ADMINS_SERIAL, files->admins}}};
}

void mesh_maps_close(struct maps *maps)
{
    forget_areas(maps);
    forget_ring(maps);
    for (size_t place = 1; place < PAGE_FILES; place++)
        forget_file(&maps->finder.known[place]);
    close_fd(maps);
}
