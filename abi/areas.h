/*
 * What follows the pages in their file. First each has an *area*, which holds a large request and
 * then a large response. After all of those each has a ring, for a stream.
 */
#ifndef ABI_AREAS_H
#define ABI_AREAS_H

#include "abi/task_file.h"

struct page_area {
    uint64_t off;
    size_t request_bytes, response_bytes; /* each is 0 if the page itself is enough */
};

struct page_area mesh_page_area(const struct task_limits *limits, uint32_t index);

static inline size_t area_bytes(struct page_area area)
{
    return area.request_bytes + area.response_bytes;
}

/* Whether requests travel on pages. If not, the file has neither areas nor rings. */
static inline bool limits_have_payloads(const struct task_limits *limits)
{
    return limits->request_bytes > 0 || limits->response_bytes > 0;
}

static inline uint64_t page_ring_off(const struct task_limits *limits, uint32_t index)
{
    return mesh_page_area(limits, TASK_FILE_PAGES).off + (uint64_t)index * STREAM_RING_BYTES;
}

static inline uint64_t page_file_bytes(const struct task_limits *limits)
{
    return page_ring_off(limits, limits_have_payloads(limits) ? TASK_FILE_PAGES : 0);
}

/* A shared, writable mapping that core dumps leave out. NULL, with errno, on failure. */
void *mesh_area_map(int fd, uint64_t off, size_t bytes);

/* The same with a page behind it that faults, or a task's overrun would land in the next mapping.
 */
void *mesh_area_map_guarded(int fd, uint64_t off, size_t bytes);
void mesh_area_unmap_guarded(void *base, size_t bytes);

/* Makes a range of a file read as zeros, and gives its memory back. False if it could not. */
bool mesh_area_punch(int fd, uint64_t start, uint64_t end);

#endif
