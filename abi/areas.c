#include "abi/areas.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

enum {
    AREA_ALIGN = 64 * 1024, /* the largest page size of a kernel that we run on */

    /* A punch locks the whole file, which other calls need, so it goes a slice at a time. */
    PUNCH_BYTES = 2 * 1024 * 1024,
};

static size_t aligned(size_t bytes)
{
    return (bytes + AREA_ALIGN - 1) / AREA_ALIGN * AREA_ALIGN;
}

struct page_area mesh_page_area(const struct task_limits *limits, uint32_t index)
{
    size_t request = limits->request_bytes > PAGE_SMALL_BYTES ? aligned(limits->request_bytes) : 0;
    size_t response =
        limits->response_bytes > PAGE_SMALL_BYTES ? aligned(limits->response_bytes) : 0;

    return (struct page_area){aligned(sizeof(struct page_file)) +
                                  (uint64_t)index * (request + response),
                              request, response};
}

void *mesh_area_map(int fd, uint64_t off, size_t bytes)
{
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)off);

    if (base == MAP_FAILED)
        return NULL;
    madvise(base, bytes, MADV_DONTDUMP); /* a core dump would fill in every hole */
    return base;
}

void *mesh_area_map_guarded(int fd, uint64_t off, size_t bytes)
{
    size_t page = (size_t)getpagesize();
    uint8_t *base = mesh_area_map(fd, off, bytes + page);

    if (!base || mprotect(base + bytes, page, PROT_NONE) == 0)
        return base;
    mesh_area_unmap_guarded(base, bytes);
    return NULL;
}

void mesh_area_unmap_guarded(void *base, size_t bytes)
{
    munmap(base, bytes + (size_t)getpagesize());
}

bool mesh_area_punch(int fd, uint64_t start, uint64_t end)
{
    while (start < end) {
        /* Far cheaper than punching a hole again. Nobody uses the offset that this moves. */
        off_t data = lseek(fd, (off_t)start, SEEK_DATA);

        if (data < 0 || (uint64_t)data >= end)
            return data >= 0 || errno == ENXIO;
        start = ((uint64_t)data / PUNCH_BYTES + 1) * PUNCH_BYTES;
        if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, data,
                      (off_t)(start < end ? start : end) - data) < 0)
            return false;
    }
    return true;
}
