/* A page's area: the part of its file that holds a large request, and then a large response. */
#ifndef ABI_AREAS_H
#define ABI_AREAS_H

#include "abi/task_file.h"

struct page_area {
    uint64_t off;
    size_t request_bytes, response_bytes; /* each is 0 if the page itself is enough */
};

/* That of page TASK_FILE_PAGES starts where the file ends. */
struct page_area mesh_page_area(const struct task_limits *limits, uint32_t index);

static inline size_t area_bytes(struct page_area area)
{
    return area.request_bytes + area.response_bytes;
}

/* A shared, writable mapping that core dumps leave out. NULL, with errno, on failure. */
void *mesh_area_map(int fd, uint64_t off, size_t bytes);

/* Makes a range of a file read as zeros, and gives its memory back. False if it could not. */
bool mesh_area_punch(int fd, uint64_t start, uint64_t end);

#endif
